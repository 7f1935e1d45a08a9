import { describe, expect, test } from "vitest";
import { createCliState } from "./support/cli-state.ts";
import { MAIN_KEY, repeatWord } from "./support/harness.ts";
import { TOKEN } from "./support/processes.ts";

describe.each(["with a gateway", "without a gateway"])("%s", (mode) => {
  test("sessions and status report the sessions that chat creates", async () => {
    const { start, run, json } = createCliState({ agents: { list: [{ id: "main" }, { id: "work" }] } });
    if (mode === "with a gateway") await start();
    expect(await run(["chat", "-m", "hello \u001b[2J"])).toEqual({
      code: 0,
      stdout: expect.stringMatching(/not a language model.*hello \[2J"\n$/),
      stderr: "",
    });
    await run(["chat", "--agent", "work", "-s", "trip", "-m", "-"], "from\nstandard input");
    expect(await json("sessions")).toMatchObject({
      path: expect.stringMatching(/main.sessions.sessions\.json$/),
      count: 1,
      activeMinutes: null,
      sessions: [
        {
          key: MAIN_KEY,
          agentId: "main",
          kind: "direct",
          model: "offline",
          ageMs: expect.any(Number),
          totalTokens: expect.any(Number),
        },
      ],
    });
    expect(await json("sessions", "--all-agents", "--active", "5")).toMatchObject({
      path: null,
      allAgents: true,
      count: 2,
      sessions: [{ key: "agent:work:trip" }, {}],
    });
    expect(await json("status")).toMatchObject({
      gateway: { reachable: mode === "with a gateway" },
      sessions: { count: 2, defaults: { model: "offline" } },
    });
    expect((await run(["status"])).stdout).toMatch(/Key .*\n.*agent:work:trip/);
  });

  test("messages can be searched, shown, exported and erased", async () => {
    const { start, run, json } = createCliState();
    if (mode === "with a gateway") await start();
    const key = "agent:main:telegram:direct:7";
    await run(["chat", "-s", key], "The key is under the <b>mat</b>.\n/new\nSecond session.\n");
    const [hit] = (await json("sessions", "search", "where", "is", "the", "mat", "--role", "user")).results;
    expect(hit).toMatchObject({ sessionKey: key, snippet: "The key is under the <b>mat</b>." });
    expect((await run(["sessions", "show", key, "--id", hit.sessionId])).stdout).toMatch(/user.*\nThe key is under/);
    expect((await run(["sessions", "export", key, "--format", "markdown"])).stdout).toMatch(
      /^# agent.*Second session/s,
    );
    const lines = (await run(["sessions", "export", key])).stdout.trim().split("\n");
    expect(lines.map((line) => JSON.parse(line).type)).toEqual(["session", "message", "message"]);
    expect(JSON.parse((await run(["people", "export", "telegram:7"])).stdout).transcripts).toHaveLength(2);
    expect(await run(["people", "forget", "telegram:7"])).toMatchObject({
      code: 2,
      stderr: expect.stringMatching(/--yes/),
    });
    expect((await run(["people", "forget", "telegram:7", "--yes"])).stdout).toMatch(/^Erased 1 session, 2 transcripts/);
    expect((await run(["sessions", "search", "mat"])).stdout).toBe("Nothing was found.\n");
  });
});

test("a conversation with a small window is compacted and continues after a restart", async () => {
  const { start, run, json } = createCliState({
    agents: { defaults: { contextTokens: 4000 } },
    session: { reset: { mode: "off" } },
  });
  const firstGateway = await start();
  expect(firstGateway.output()).toMatch(/talk to it/);
  const lines = [
    "My boat is called Marlin.",
    ...Array.from({ length: 12 }, (_, index) => `${index} ${repeatWord(300)}`),
  ];
  expect((await run(["chat"], `${lines.join("\r\n")}\n\n`)).stdout.trim().split("\n")).toHaveLength(13);
  await firstGateway.stop("SIGKILL");
  await start();
  expect((await json("sessions")).sessions[0].compactionCount).toBeGreaterThan(0);
  expect((await run(["chat", "-m", "What is my boat called?"])).stdout).toContain("Marlin");
});

test("--url and --token select a remote gateway, with no fallback to local files", async () => {
  const remote = createCliState({ gateway: { auth: { token: TOKEN } } });
  const { url, stop } = await remote.start();
  const local = createCliState();
  await local.run(["chat", "--url", url, "--token", TOKEN, "-m", "hi"]);
  expect([(await remote.json("sessions")).count, (await local.json("sessions")).count]).toEqual([1, 0]);
  expect(await local.run(["status", "--url", url, "--token", "x"])).toMatchObject({
    code: 4,
    stderr: expect.stringMatching(/token mismatch/),
  });
  expect((await local.run(["dashboard", "--url", url.replace("http", "ws"), "--token", TOKEN])).stdout).toMatch(
    new RegExp(`^${url}/#code=[\\w-]+\n$`),
  );
  await stop();
  expect(await local.run(["sessions", "--url", url])).toMatchObject({
    code: 3,
    stderr: expect.stringMatching(/Cannot reach the gateway/),
  });
});

test.each([
  [{ gateway: { port: "high" } }, ["gateway"], /gateway.port: expected number/],
  [{ agents: { defaults: { model: "nobody/x" } } }, ["gateway", "--port", "0"], /no provider "nobody"/],
  [{}, ["chat", "--agent", "nobody", "-m", "hi"], /no agent "nobody"/],
  [{ agents: { defaults: { model: "openai/gpt-4o" } } }, ["chat", "-m", "hi"], /Error: openai\/gpt-4o.*not configured/],
])("with %j, %j exits with 1 and the cause", async (config, args, message) => {
  expect(await createCliState(config).run(args)).toEqual({
    code: 1,
    stdout: "",
    stderr: expect.stringMatching(message),
  });
});

test.each([
  [["sessions", "--active", "0"], 2, /whole number of 1 or more/],
  [["cron", "add", "--every", "1h"], 2, /A job needs/],
  [["dashboard"], 3, /No gateway is running/],
])("%j exits with %i", async (args, code, message) => {
  expect(await createCliState().run(args)).toEqual({ code, stdout: "", stderr: expect.stringMatching(message) });
});

test("a second gateway reports the owner of the state directory", async () => {
  const { start, run } = createCliState();
  const { url, child } = await start();
  expect((await run(["gateway", "--port", "0"])).stderr).toContain(
    `in use by the gateway at ${url} (process ${child.pid})`,
  );
});

test("the demo shows a flush, a compaction, a crash and a recalled detail", async () => {
  expect((await createCliState().run(["demo"])).stdout).toMatch(
    /memory flush wrote.*compaction 1.*SIGKILL.*user, assistant.*no longer has.*Recall found.*green lantern/s,
  );
});
