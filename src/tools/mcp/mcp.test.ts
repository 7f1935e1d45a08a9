import { subscribe, unsubscribe } from "node:diagnostics_channel";
import { existsSync, readFileSync, realpathSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { createCliState } from "../../../test/support/cli-state.ts";
import { createHarness, MAIN_KEY, toolCallEchoScript } from "../../../test/support/harness.ts";
import { SECRET, serveOverHttp, serveRawJsonRpc } from "../../../test/support/mcp-over-http.mjs";
import { PIXEL } from "../../../test/support/mcp-server.mjs";
import { serveV2OverHttp } from "../../../test/support/mcp-server-v2.mjs";
import { createTempDirectory } from "../../../test/support/scratch.ts";
import { parseConfig } from "../../config/config.ts";

const SERVER_SCRIPT = fileURLToPath(new URL("../../../test/support/mcp-server.mjs", import.meta.url));
const STDIO_SETTINGS = { command: process.execPath, args: [SERVER_SCRIPT] };
const waitUntil = (assertion) => vi.waitFor(assertion, { interval: 10, timeout: 10_000 });

async function createMcpHarness(servers, { config = {}, ...options } = {}) {
  const harness = await createHarness({
    script: toolCallEchoScript,
    config: { ...config, mcp: { servers } },
    ...options,
  });
  const listMcpTools = () => harness.getLastRequest().tools.filter(({ name }) => name.includes("__"));
  return {
    ...harness,
    listMcpTools,
    listToolNames: () => listMcpTools().map(({ name }) => name),
    async callTool(tool, args = {}) {
      await harness.sendAndWait(JSON.stringify({ tool, ...args }));
      const { isError, content } = harness.getLastRequest().messages.at(-1);
      return { isError, content, text: content.map((block) => block.text).join("\n") };
    },
  };
}

function isAlive(pid) {
  try {
    // An exited orphan process remains a zombie until it is reaped.
    return process.kill(pid, 0) && !(existsSync("/proc/self") && / Z /.test(readFileSync(`/proc/${pid}/stat`, "utf8")));
  } catch {
    return false;
  }
}

test.each(["stdio", "HTTP"])(
  "over %s, tools are listed, called, updated and cancelled, and a crashed server reconnects",
  async (kind) => {
    const directory = createTempDirectory();
    const harness = await createMcpHarness(
      { s: kind === "stdio" ? STDIO_SETTINGS : (await serveOverHttp(directory)).settings },
      { dir: directory },
    );
    expect(await harness.callTool("s__echo", { text: "Grüße" })).toMatchObject({ isError: false, text: "Grüße" });
    const initialTools = harness.listMcpTools();
    expect(harness.listToolNames()).toEqual(
      ["about", "crash", "echo", "freeze", "give", "grow", "hang"].map((name) => `s__${name}`),
    );

    await harness.callTool("s__grow");
    expect(harness.listToolNames().at(-1)).toMatch(/^s__new_tool_\w{8}$/);
    expect((await harness.callTool(harness.listToolNames().at(-1))).text).toBe("grown");

    const hangingRun = await harness.send('{"tool":"s__hang"}');
    await waitUntil(() => readFileSync(join(directory, "notes")));
    await harness.sendAndWait("/stop");
    expect((await harness.engine.chat.waitForOutcome(hangingRun)).kind).toBe("aborted");
    await waitUntil(() => expect(readFileSync(join(directory, "notes"), "utf8")).toBe("hanging\ncancelled\n"));

    expect(await harness.callTool("s__crash")).toMatchObject({
      isError: true,
      text: expect.stringMatching(/"s" failed: .*(code 3|HTTP 404|fetch failed).* may or may not/),
    });
    expect((await harness.callTool("s__echo", { text: "back" })).text).toBe("back");
    expect(harness.listMcpTools().map((tool, index) => tool === initialTools[index])).toEqual(
      initialTools.map(() => true),
    );
  },
);

describe("revision 2026-07-28", () => {
  const V2_SERVER_SCRIPT = SERVER_SCRIPT.replace(".mjs", "-v2.mjs");
  async function startHttpServer(legacy, directory) {
    const server = await serveV2OverHttp(legacy, directory);
    onTestFinished(server.close);
    return server;
  }

  test.each([
    ["stdio", "reject"],
    ["stdio", "serve"],
    ["HTTP", "reject"],
    ["HTTP", "stateless"],
  ])("over %s with legacy: %s, tools are listed, called, updated and cancelled", async (transport, legacy) => {
    const directory = createTempDirectory();
    const serverSettings =
      transport === "stdio"
        ? { command: process.execPath, args: [V2_SERVER_SCRIPT, legacy] }
        : { url: (await startHttpServer(legacy, directory)).url };
    const harness = await createMcpHarness({ s: serverSettings }, { dir: directory });
    expect((await harness.callTool("s__era")).text).toBe("modern");
    // The HTTP server rejects this call unless `region` is also sent as a header.
    expect(await harness.callTool("s__route", { region: "Zürich" })).toMatchObject({ isError: false, text: "Zürich" });
    expect((await harness.callTool("s__count")).text).toBe("Counted\n0");

    await harness.callTool("s__add");
    await waitUntil(async () =>
      expect((await harness.engine.sessions.getContextReport(MAIN_KEY)).tools).toContain("s__added"),
    );

    await harness.send('{"tool":"s__hang"}');
    await waitUntil(() => readFileSync(join(directory, "notes")));
    await harness.sendAndWait("/stop");
    await waitUntil(() => expect(readFileSync(join(directory, "notes"), "utf8")).toBe("hanging\ncancelled\n"));
    expect(harness.logs).toEqual([]);

    expect(await harness.callTool("s__crash")).toMatchObject({
      isError: true,
      text: expect.stringMatching(/may or may not/),
    });
    expect((await harness.callTool("s__era")).text).toBe("modern");
  });

  test("a request timeout does not close the connection to a responsive server", async () => {
    const { url, methods } = await startHttpServer("reject", createTempDirectory());
    const harness = await createMcpHarness({ s: { url, requestTimeoutMs: 300 } });
    expect((await harness.callTool("s__hang")).text).toMatch(/no result within 300 ms/);
    await waitUntil(() => expect(methods.filter((method) => method === "server/discover")).toHaveLength(2));
    expect([(await harness.callTool("s__era")).text, harness.logs]).toEqual(["modern", []]);
  });

  test("a tool that is added while the subscription is disconnected is listed after resubscribing", async () => {
    const { url, tools, disconnect } = await startHttpServer("reject", createTempDirectory());
    const harness = await createMcpHarness({ s: { url } });
    await harness.sendAndWait("hi");
    disconnect();
    tools.added = tools.era;
    await waitUntil(async () =>
      expect((await harness.engine.sessions.getContextReport(MAIN_KEY)).tools).toContain("s__added"),
    );
  });

  test.each([
    [
      "exits on the probe",
      `read -r line; case "$line" in *discover*) exit 1;; esac; (echo "$line"; cat) | "$0" "$1"`,
      SERVER_SCRIPT,
    ],
    ["ignores the probe", 'read -r line; exec "$0" "$1"', SERVER_SCRIPT],
    [
      "rejects initialize and misses the first probe",
      '[ -e started ] || { touch started; read -r line; }; exec "$0" "$1" reject',
      V2_SERVER_SCRIPT,
    ],
  ])("a stdio server that %s is connected", async (_, script, serverScript) => {
    const harness = await createMcpHarness({
      s: { command: "sh", args: ["-c", script, process.execPath, serverScript] },
    });
    await harness.sendAndWait("hi");
    expect([harness.listToolNames(), harness.logs]).toEqual([expect.arrayContaining(["s__hang"]), []]);
  });
});

test.each(["sse", undefined])("the HTTP+SSE transport works with the transport setting %s", async (transport) => {
  const { url, headers } = (await serveOverHttp()).settings;
  const harness = await createMcpHarness({ s: { url: url.replace("/mcp", "/sse"), headers, transport } });
  expect((await harness.callTool("s__echo", { text: "hi" })).text).toBe("hi");
});

test.each([
  ["leads to a page", { undefined: ["a", ""], "": ["b"] }],
  ["marks the end", { undefined: ["a", "2"], "": ["a", "2"], 2: ["b", ""] }],
])("all tools are listed where an empty cursor %s", async (_, pages) => {
  const serverSettings = await serveRawJsonRpc(({ method, params }) => {
    if (method === "server/discover") return { error: { code: -32601, message: "Method not found" } };
    const [name, nextCursor] = pages[params.cursor];
    const initializeResult = { ...params, capabilities: { tools: {} }, serverInfo: { name: "s", version: "1" } };
    return {
      result:
        method === "initialize" ? initializeResult : { tools: [{ name, inputSchema: { type: "object" } }], nextCursor },
    };
  });
  const harness = await createMcpHarness({ s: serverSettings });
  await harness.sendAndWait("hi");
  expect(harness.listToolNames()).toEqual(["s__a", "s__b"]);
});

test("Node's default fetch timeouts apply to neither a slow call nor the notification stream", async () => {
  const timeoutsByMethod = {};
  const recordTimeouts = ({ request }) =>
    Object.assign(timeoutsByMethod, { [request.method]: [request.headersTimeout, request.bodyTimeout] });
  subscribe("undici:request:create", recordTimeouts);
  onTestFinished(() => unsubscribe("undici:request:create", recordTimeouts));
  await (await createMcpHarness({ s: { ...(await serveOverHttp()).settings, requestTimeoutMs: 600_000 } })).sendAndWait(
    "hi",
  );
  expect(timeoutsByMethod).toEqual({ GET: [0, 0], POST: [1_200_000, 1_200_000] });
});

test("every kind of result reaches the model", async () => {
  const harness = await createMcpHarness({ s: (await serveOverHttp()).settings });
  const requestResult = (result) => harness.callTool("s__give", { result });
  const createText = (text) => ({ type: "text", text });
  const image = { type: "image", mimeType: "image/png", data: PIXEL };
  expect((await requestResult({ content: [createText("A dot"), image] })).content).toEqual([
    createText("A dot"),
    image,
  ]);
  expect((await requestResult({ content: [], structuredContent: { n: 1 } })).text).toBe('{"n":1}');
  expect((await requestResult({ content: [createText("Found")], structuredContent: { n: 1 } })).text).toBe(
    'Found\n{"n":1}',
  );
  expect((await requestResult({ content: [createText('{ "n": 1 }')], structuredContent: { n: 1 } })).text).toBe(
    '{ "n": 1 }',
  );
  expect((await requestResult({ content: [createText("hi")], structuredContent: { result: "hi" } })).text).toBe("hi");
  expect((await requestResult({ content: [] })).text).toBe("Done, with no output.");
  const otherBlocks = [
    { type: "resource", resource: { uri: "note:1", text: "Low tide" } },
    { type: "resource_link", name: "Chart", uri: "chart:2" },
    { type: "audio", mimeType: "audio/wav", data: "AAAA" },
  ];
  expect((await requestResult({ content: otherBlocks })).text).toMatch(
    /^note:1:\nLow tide\n\[Chart\]\(chart:2\)\n\[Audio/,
  );
  expect(await requestResult({ content: [createText(`No access for ${SECRET}`)], isError: true })).toMatchObject({
    isError: true,
    text: "No access for [hidden]",
  });
  expect((await harness.callTool("s__echo", { text: "ab ".repeat(21_000) })).text).toMatch(
    /\[3000 more characters were cut/,
  );
});

describe("a failing server", () => {
  test("times out a slow call, and is reconnected if it is unresponsive", async () => {
    const { settings, sessions } = await serveOverHttp();
    const harness = await createMcpHarness({ s: { ...settings, requestTimeoutMs: 200, connectionTimeoutMs: 800 } });
    expect((await harness.callTool("s__freeze")).text).toMatch(/no result within 200 ms/);
    const [frozenSessionId] = sessions.keys();
    await waitUntil(() => expect(harness.logs.join()).toMatch(/"s" is down.*does not answer/));
    harness.clock.advance(1000);
    await waitUntil(() => expect([...sessions.keys()].at(-1)).not.toBe(frozenSessionId));
  });

  test("whose session has expired receives the call in a new session", async () => {
    const { settings, forget } = await serveOverHttp();
    const harness = await createMcpHarness({ s: settings });
    await harness.sendAndWait("hi");
    forget();
    expect((await harness.callTool("s__echo", { text: "again" })).text).toBe("again");
  });

  test("is logged once with the cause at startup, and its tools are added when it connects", async () => {
    const { settings, state } = await serveOverHttp();
    const authSettings = (await serveOverHttp()).settings;
    state.isDown = true;
    const harness = await createMcpHarness({
      late: settings,
      refusing: { ...authSettings, headers: { Authorization: "Bearer wrong-secret" } },
      modern: await serveRawJsonRpc(() => ({
        error: { code: -32022, message: "No", data: { supported: ["2099-01-01"] } },
      })),
      missing: { command: "no-such-program" },
      failing: { command: "sh", args: ["-c", "echo bad key $KEY >&2; exit 1"], env: { KEY: SECRET } },
      off: { ...STDIO_SETTINGS, enabled: false },
    });
    expect(await harness.sendAndWait("hi")).toMatchObject({ kind: "replied" });
    expect(harness.listToolNames()).toEqual([]);
    state.isDown = false;
    harness.clock.advance(1000);
    await waitUntil(async () =>
      expect((await harness.engine.sessions.getContextReport(MAIN_KEY)).tools).toContain("late__echo"),
    );
    expect(harness.logs.toSorted()).toEqual([
      expect.stringMatching(/"failing".*exited with code 1\. It wrote: bad key \[hidden\]$/),
      expect.stringMatching(/"late".*HTTP 503$/),
      expect.stringMatching(/"missing".*"no-such-program" could not be run in .* \(ENOENT\)$/),
      expect.stringMatching(/"modern".*no protocol revision up to 2026-07-28$/),
      expect.stringMatching(/"refusing".*HTTP 401$/),
    ]);
  });

  test("that hangs at startup delays only the first turn, and its process group is killed on close", async () => {
    const harness = await createMcpHarness({ s: { command: "sh", args: ["-c", "sleep 60 & echo $! > pid; wait"] } });
    const initialTools = harness.sendAndWait("hi");
    const pid = await waitUntil(() => Number(readFileSync(join(harness.dir, "pid"), "utf8").match(/\d+/)[0]));
    harness.clock.advance(5000);
    expect([(await initialTools).text, (await harness.sendAndWait("again")).text]).toEqual(["hi", "again"]);
    await harness.engine.close();
    await waitUntil(() => expect(isAlive(pid)).toBe(false));
  });
});

test("a stdio server receives its configured variables and no gateway secrets", async () => {
  vi.stubEnv("ANTHROPIC_API_KEY", "ours");
  vi.stubEnv("TIDEMARK_GATEWAY_TOKEN", "ours");
  onTestFinished(() => vi.unstubAllEnvs());
  const harness = await createMcpHarness(
    { s: { ...STDIO_SETTINGS, env: { PORT: 5 }, cwd: "agents" } },
    { env: process.env, files: { "agents/keep": "" } },
  );
  const { pid, cwd, env } = JSON.parse((await harness.callTool("s__about")).text);
  expect([cwd, env.PORT, env.PATH]).toEqual([realpathSync(join(harness.dir, "agents")), "5", process.env.PATH]);
  expect(Object.values(env)).not.toContain("ours");
  await harness.engine.close();
  expect(isAlive(pid)).toBe(false);
});

test("a restriction that matches no tool is reported", async () => {
  const harness = await createMcpHarness({ s: { ...(await serveOverHttp()).settings, elevated: ["crash", "ecko"] } });
  await harness.sendAndWait("hi");
  expect(harness.logs).toEqual([expect.stringMatching(/no tool "ecko" to restrict. It has: echo, /)]);
});

test("a read-only command starts no server", async () => {
  const { dir: directory, run } = createCliState({
    mcp: { servers: { s: { command: "sh", args: ["-c", "touch started"] } } },
  });
  expect((await run(["sessions", "context", "main"])).stdout).toContain("system prompt");
  expect(existsSync(join(directory, "started"))).toBe(false);
});

describe("tool access", () => {
  const buildEchoCall = (server) => JSON.stringify({ tool: `${server}__echo`, text: "ran" });
  async function createAudienceHarness(config) {
    const echoOnlySettings = {
      ...(await serveOverHttp()).settings,
      toolFilter: { include: ["e*", "give"], exclude: ["give"] },
    };
    const openServers = ["people", "groups", "anonymous"].map((audienceKind) => [
      audienceKind,
      { ...echoOnlySettings, openTo: [audienceKind] },
    ]);
    const servers = {
      own: echoOnlySettings,
      ...Object.fromEntries(openServers),
      root: { ...echoOnlySettings, elevated: true, openTo: ["people"] },
    };
    const harness = await createMcpHarness(servers, {
      config: { ...config, session: { owners: ["telegram:9"], ...config?.session } },
    });
    return { ...harness, listServerNames: () => harness.listToolNames().map((name) => name.replace("__echo", "")) };
  }

  test("each audience is offered the tools in openTo, also in its sub-agents and jobs", async () => {
    const harness = await createAudienceHarness();
    const allServers = ["own", "people", "groups", "anonymous"];
    const spawnCall = JSON.stringify({ tool: "sessions_spawn", task: buildEchoCall("own") });
    expect((await harness.sendAndWait(spawnCall)).text).toMatch(/\nran$/);
    expect(harness.listServerNames()).toEqual(allServers);
    expect((await harness.receiveAndWait({ text: spawnCall })).text).toMatch(/no tool "own__echo"/);
    expect(harness.listServerNames()).toEqual(["people"]);
    await harness.receiveAndWait({ chatType: "group", senderId: "9" });
    expect(harness.listServerNames()).toEqual(["groups"]);
    await harness.engine.hooks.runAgent({ name: "mail", message: "hi" });
    await harness.engine.waitUntilIdle();
    expect(harness.listServerNames()).toEqual(["anonymous"]);
    for (const [to, expected] of Object.entries({ 1: ["people"], 9: allServers })) {
      const { id } = await harness.engine.cron.add({
        ...{ name: "Tides", schedule: { kind: "every", everyMs: 3_600_000 } },
        ...{ payload: { kind: "agentTurn", message: "go" }, delivery: { channel: "telegram", to } },
      });
      await harness.engine.cron.run(id, {});
      expect(harness.listServerNames()).toEqual(expected);
    }
  });

  test("only the owner can elevate, and only in a private session", async () => {
    const harness = await createAudienceHarness();
    await harness.receiveAndWait({ text: "/elevated on" });
    expect((await harness.getRow("telegram:direct:1"))?.elevatedLevel).toBeUndefined();
    expect((await harness.receiveAndWait({ text: "/elevated on", chatType: "group", senderId: "9" })).text).toMatch(
      /nothing changed/,
    );
    expect((await harness.sendAndWait("/elevated on")).text).toBe("Elevated mode is now on.");
    expect((await harness.sendAndWait(buildEchoCall("root"))).text).toBe("ran");
    expect(
      (await harness.sendAndWait(JSON.stringify({ tool: "sessions_spawn", task: buildEchoCall("root") }))).text,
    ).toMatch(/no tool/);
    await harness.sendAndWait("/elevated off");
    expect((await harness.sendAndWait(buildEchoCall("root"))).text).toMatch(/no tool/);
  });

  test("a non-owner's turn in the owner's session cannot call owner-only tools", async () => {
    const harness = await createAudienceHarness({ session: { dmScope: "main" } });
    await harness.sendAndWait("/elevated on");
    for (const server of ["own", "root"])
      expect((await harness.receiveAndWait({ text: buildEchoCall(server) })).text).toMatch(/^Not run/);
    expect((await harness.receiveAndWait({ text: buildEchoCall("people") })).text).toBe("ran");
  });
});

test.each([
  [{}, /mcp.servers.s: expected either a command or a url/],
  [{ command: "x", url: "http://localhost" }, /either/],
  [{ command: "x", headers: { a: "b" } }, /s.headers: does not go with a command/],
  [{ url: "http://localhost", transport: "stdio" }, /s.transport: does not go with a url/],
  [{ url: "http://me:pw@localhost" }, /s.url: put credentials into headers/],
  [{ url: "http://localhost", headers: { a: "b\nc" } }, /s.headers.a: expected one line/],
])("the server config %j is rejected", (serverSettings, message) => {
  expect(() => parseConfig({ mcp: { servers: { s: serverSettings } } }, "/state")).toThrow(message);
});

test("tools beyond the provider limit are dropped, with one warning", async () => {
  const harness = await createMcpHarness(
    { first: STDIO_SETTINGS, many: { ...STDIO_SETTINGS, env: { MORE_TOOLS: "130" } } },
    { window: 200_000 },
  );
  expect(await harness.callTool("first__echo", { text: "hi" })).toMatchObject({ isError: false, text: "hi" });
  expect([harness.getLastRequest().tools.length, harness.listToolNames().length]).toEqual([128, 118]);
  expect(harness.logs).toEqual([expect.stringMatching(/144 tools.*from many__more_\d+ on.*toolFilter/)]);
});
