import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { expect, onTestFinished, test, vi } from "vitest";
import { parseConfig } from "../src/config/config.ts";
import { connect } from "../src/gateway/client.ts";
import { METHODS } from "../src/gateway/methods/table.ts";
import { BOT_TOKEN, startBotApi, throwApiError } from "./support/bot-api-server.ts";
import { createCliState } from "./support/cli-state.ts";
import { createHarness, MAIN_KEY, toolCallEchoScript } from "./support/harness.ts";
import { startModelServer } from "./support/model-server.ts";
import { createMessageSender } from "./support/processes.ts";
import { findFilesContaining } from "./support/scratch.ts";

/** A substring of the test bot's token, which every other secret in this file also contains. */
const SECRET_MARKER = "AAsecret";
const createSecret = (name) => `${SECRET_MARKER}-${name}`;
const MCP_SERVER_PATH = new URL("support/mcp-server.mjs", import.meta.url).pathname;

/** Returns a config with a marker in every secret. The server at `errorServerUrl` echoes each request in an error. */
function createConfigWithSecrets({ model, errorServerUrl, apiRoot }) {
  const failingScript = "console.error(process.env.API_KEY, process.argv[1]); process.exit(1)";
  return {
    gateway: {
      auth: { token: createSecret("gateway") },
      http: { endpoints: { chatCompletions: { keys: [createSecret("chat")] } } },
    },
    hooks: { enabled: true, token: createSecret("hooks") },
    agents: { defaults: { model: "mock/m" } },
    models: {
      providers: {
        mock: {
          baseUrl: model,
          apiKey: createSecret("api"),
          headers: { "x-tenant": createSecret("header") },
          contextWindow: 32_000,
        },
      },
    },
    auth: { profiles: { work: { provider: "mock", apiKey: createSecret("profile") } } },
    channels: {
      telegram: { botToken: BOT_TOKEN, apiRoot },
      bridges: { sms: { url: `${errorServerUrl}/${createSecret("path")}`, token: createSecret("bridge") } },
    },
    mcp: {
      servers: {
        far: {
          url: `${errorServerUrl}/${createSecret("path")}?k=${createSecret("query")}`,
          headers: { authorization: createSecret("mcp") },
        },
        near: {
          command: process.execPath,
          args: ["-e", failingScript, createSecret("arg")],
          env: { API_KEY: createSecret("env") },
        },
      },
    },
  };
}

const listLeaves = (value, path = []) =>
  typeof value === "object"
    ? Object.entries(value).flatMap(([key, item]) => listLeaves(item, [...path, key]))
    : [{ path, value }];
const PLACEHOLDER_URL = "http://127.0.0.1";
const createSampleConfig = () =>
  createConfigWithSecrets({ model: PLACEHOLDER_URL, errorServerUrl: PLACEHOLDER_URL, apiRoot: PLACEHOLDER_URL });
const SECRET_PATHS = listLeaves(createSampleConfig()).flatMap(({ path, value }) =>
  String(value).includes(SECRET_MARKER) ? [path] : [],
);

test("every config key that is named like a secret has a marker here", () => {
  const secretKeys = readFileSync("docs/configuration.md", "utf8").match(
    /(?<=^\| `)\S+\.\w*(token|apiKey|keys|secret|password|headers|env)(?=`)/gim,
  );
  const hasMarker = (key) =>
    SECRET_PATHS.some((path) => new RegExp(`^${key.replace(/<\w+>/g, "\\w+")}`).test(path.join(".")));
  expect(secretKeys.length).toBeGreaterThan(9);
  expect(secretKeys.filter((key) => !hasMarker(key))).toEqual([]);
});

test("a secret that is mistyped or misplaced is not quoted by the config's errors and warnings", () => {
  const diagnostics = SECRET_PATHS.flatMap((path) =>
    [
      [createSecret("list")],
      `${createSecret("a")}\n“${createSecret("b")}”`,
      `http://me:${createSecret("url")}@127.0.0.1`,
      undefined,
    ].map((invalidValue) => {
      const config = createSampleConfig();
      const parent = path.slice(0, -1).reduce((section, key) => section[key], config);
      parent[invalidValue ? path.at(-1) : "misspelt"] = invalidValue ?? createSecret("unknown");
      try {
        return parseConfig(config, "/state").warnings;
      } catch (error) {
        return error.message;
      }
    }),
  );
  expect(diagnostics.join()).toMatch(/expected string.*Unknown config key/s);
  expect(diagnostics.join()).not.toContain(SECRET_MARKER);
  const providers = { mock: { baseUrl: `http://me:${createSecret("url")}@127.0.0.1` } };
  expect(() => parseConfig({ models: { providers } }, "/state")).toThrow(/baseUrl: put credentials into headers$/);
});

test("secrets that peers echo reach no log, error, export, client or file", async () => {
  const model = await startModelServer(({ response, headers }) => {
    response.writeHead(401).end(JSON.stringify({ error: { message: `Refused: ${JSON.stringify(headers)}` } }));
  });
  const errorServer = createServer(({ url, headers }, response) =>
    response.writeHead(500).end(JSON.stringify([url, headers])),
  );
  await once(errorServer.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void [model.close(), errorServer.close().closeAllConnections()]);
  const api = await startBotApi();
  api.before = (method) => method === "sendMessage" && throwApiError(400, `Bad Request: ${BOT_TOKEN}`);
  const config = createConfigWithSecrets({
    model: model.baseUrl,
    errorServerUrl: `http://127.0.0.1:${errorServer.address().port}`,
    ...api,
  });
  const state = createCliState(config);
  const gateway = await state.start();
  const client = await connect(gateway.url, createSecret("gateway"));
  const clientOutputs = [];
  client.on((event) => clientOutputs.push(event));
  const sendAndWait = createMessageSender(client);
  const postJson = async (path, token, body) => {
    const headers = { authorization: `Bearer ${token}` };
    clientOutputs.push(
      await (await fetch(gateway.url + path, { method: "POST", headers, body: JSON.stringify(body) })).text(),
    );
  };

  expect((await sendAndWait(MAIN_KEY, "Hello.")).errorMessage).toContain("Refused: ");
  await client.call("sessions.patch", { key: MAIN_KEY, authProfileOverride: "work" });
  for (const text of ["Again.", "/status", "/model", "/context", "/usage", "/compact"])
    await sendAndWait(MAIN_KEY, text);
  for (const token of ["gateway", "chat", "hooks", "wrong"].map(createSecret)) {
    await postJson("/v1/chat/completions", token, { model: "tidemark", messages: [{ role: "user", content: "Hi." }] });
    await postJson("/hooks/agent", token, { message: "Hi." });
  }
  for (const channel of ["sms", "telegram"]) {
    const envelope = { channel, chatType: "direct", chatId: "5", senderId: "5", messageId: "1", text: "/status" };
    await postJson("/v1/inbound", createSecret("gateway"), envelope);
  }
  await vi.waitFor(() => {
    for (const errorPattern of [/sms.url answered 500/, /refused sendMessage/, /far.*HTTP 500/, /near.*It wrote/])
      expect(gateway.output()).toMatch(errorPattern);
  }, 10_000);
  for (const method of Object.keys(METHODS).filter((name) => !/delete|reset|forget/.test(name)))
    for (const params of [{}, { key: MAIN_KEY }, { sessionKey: MAIN_KEY }])
      clientOutputs.push(await client.call(method, params).catch(String));
  const commands = [["status", "--json"], ["doctor"], ["sessions", "export"]];
  const outputs = await Promise.all(commands.map((args) => state.run(args)));
  expect(outputs.at(-1).stdout).toContain("Refused: ");
  await client.close();
  await gateway.stop();

  expect(
    JSON.stringify([clientOutputs, outputs, gateway.output()]).match(new RegExp(`.{0,80}${SECRET_MARKER}.{0,20}`, "g")),
  ).toBeNull();
  expect(findFilesContaining(state.dir, SECRET_MARKER)).toEqual(["tidemark.json"]);
});

test("errors contain no API key from the environment and no password from a model URL", async () => {
  const server = await startModelServer(({ response, headers }) => {
    response.writeHead(401).end(JSON.stringify({ error: { message: `Refused: ${headers.authorization}` } }));
  });
  onTestFinished(server.close);
  const groq = { baseUrl: server.baseUrl, models: [{ id: "m", contextWindow: 32_000 }] };
  const config = { models: { providers: { groq } }, agents: { defaults: { model: "groq/m" } } };
  const harness = await createHarness({ config, env: { GROQ_API_KEY: createSecret("variable") } });
  expect((await harness.sendAndWait("Hello.")).error).toContain("Refused: Bearer [key]");
  const { text } = await harness.sendAndWait(`/model ${server.baseUrl.replace("//", `//me:${createSecret("url")}@`)}`);
  expect(text).toBe("invalid model address: put credentials into headers");
});

test("a tool result has the server's credentials redacted, and keeps text that only resembles one", async () => {
  const env = { API_KEY: createSecret('with "quotes"'), ROOT: "/srv/harbour/charts", ORDER: "sk-0123456789abcdef0123" };
  const config = { mcp: { servers: { s: { command: process.execPath, args: [MCP_SERVER_PATH], env } } } };
  const harness = await createHarness({ config, script: toolCallEchoScript });
  expect(JSON.parse((await harness.sendAndWait('{"tool":"s__about"}')).text).env).toMatchObject({
    ...env,
    API_KEY: "[hidden]",
  });
  expect(await (await harness.restart({ config: {} })).readHistory()).toContainEqual(
    expect.stringContaining(env.ORDER),
  );
  expect(findFilesContaining(harness.dir, SECRET_MARKER)).toEqual([]);
});
