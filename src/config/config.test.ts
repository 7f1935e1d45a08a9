import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { createTempDirectory } from "../../test/support/scratch.ts";
import { parseConfig } from "./config.ts";
import { loadConfig } from "./load-config.ts";
import { byteSizeSchema, defineDuration } from "./values.ts";

const loadConfigText = (content, env = {}) =>
  loadConfig({ ...env, TIDEMARK_STATE_DIR: createTempDirectory({ "tidemark.json": content }) });

describe("the config file", () => {
  const cleanText = '{\n  // a comment\n  gateway: { port: 1234 },\n  session: { reset: { mode: "off" } },\n}\n';

  test.each([
    ["as typed", cleanText],
    ["with a byte-order mark and CRLF", `\uFEFF${cleanText.replaceAll("\n", "\r\n")}`],
    ["with a word in capitals and a number in quotes", cleanText.replace("off", "OFF").replace("1234", '"1234"')],
  ])("reads the same %s", (_, content) => {
    expect(loadConfigText(content)).toMatchObject({
      gateway: { port: 1234 },
      session: { reset: { mode: "off" } },
      warnings: [],
    });
  });

  test("may be missing or empty", () => {
    expect(loadConfig({ TIDEMARK_STATE_DIR: createTempDirectory() }).gateway.port).toBe(18700);
    expect(loadConfigText("\n").maxConcurrent).toBe(4);
  });

  test("reports the position of a syntax error, and an encoding that is not UTF-8", () => {
    expect(() => loadConfigText("{\n gateway: {,\n}")).toThrow(/tidemark.json:\n.*2:12/);
    expect(() => loadConfigText(Buffer.from("\uFEFF{}", "utf16le"))).toThrow(/utf-8/i);
  });

  test("takes variables from the environment, and names one that is not set", () => {
    const content = '{ gateway: { auth: { token: "${A}-$${B}" } } }';
    expect(loadConfigText(content, { A: "x" }).gateway.auth.token).toBe("x-${B}");
    expect(() => loadConfigText(content)).toThrow("gateway.auth.token: the environment variable A is not set");
  });
});

test("an unknown key is a warning that names the nearest real one", () => {
  const config = parseConfig(
    { sesion: {}, agents: { list: [{ id: "a", modle: "x/y" }] }, models: { providers: { Local: { baseURL: "x" } } } },
    "/state",
  );
  expect(config.warnings.join("\n")).toMatch(/key sesion .* is session\./);
  expect(config.warnings.join("\n")).toMatch(/agents.list\[0\].modle .* agents.list\[0\].model\./);
  expect(config.warnings.join("\n")).toMatch(/models.providers.Local.baseUrl\./);
});

test("an unsupported OpenClaw key gets a warning with specific advice", () => {
  const { warnings } = parseConfig(
    {
      session: { scope: "per-sender", store: "~/.openclaw/agents/{agentId}/sessions/sessions.json" },
      agents: { defaults: { heartbeat: { session: "main", model: "a/b" } } },
      channels: { telegram: { streaming: { mode: "block", chunkMode: "newline" } } },
      tools: { deny: ["group:fs"] },
    },
    "/state",
  );
  expect(warnings.toSorted()).toEqual(
    [
      /heartbeat.model has no effect/,
      /streaming.chunkMode is ignored/,
      /session.store .*TIDEMARK_STATE_DIR/,
      /"group:fs"/,
    ].map((pattern) => expect.stringMatching(pattern)),
  );
});

test("the legacy pruneDays applies unless pruneAfter is set", () => {
  const parsePruneDays = (maintenance) =>
    parseConfig({ session: { maintenance } }, "/state").session.maintenance.pruneAfter / 86_400_000;
  expect([{}, { pruneDays: 90 }, { pruneDays: 90, pruneAfter: "7d" }].map(parsePruneDays)).toEqual([30, 90, 7]);
});

const createMappingConfig = (mapping) => ({ hooks: { mappings: [{ messageTemplate: "x", ...mapping }] } });

test.each([
  [{ session: { scope: "global" } }, /session.scope: expected "per-sender"/],
  [createMappingConfig({ transform: { module: "x.js" } }), /mappings\[0\].transform: is not supported/],
  [createMappingConfig({ action: "wake" }), /textTemplate: needed.*\n.*messageTemplate: has no use/],
  [createMappingConfig({ agentId: "x" }), /mappings\[0\].agentId: expected one of main/],
  [{ cron: { failureDestination: { mode: "webhook" } } }, /failureDestination.mode: .*"announce"/],
  [{ session: { dmScope: "everyone" } }, /session.dmScope: expected one of "main"\|"per-peer"/],
  [{ session: { reset: { atHour: 24 } } }, /session.reset.atHour: .*23/],
  [{ session: { owners: ["123"] } }, /session.owners\[0\]: expected "channel:id"/],
  [{ session: { writeLock: { staleMs: "soon" } } }, /staleMs: expected a number, or one with a unit/],
  [{ agents: { defaults: { userTimezone: "Mars/Base" } } }, /userTimezone: expected a time zone/],
  [{ agents: { list: [{ id: "../x" }] } }, /agents.list\[0\].id: expected up to 64/],
  [{ agents: { list: [{ id: "a" }, { id: "A" }] } }, /agents.list\[1\].id: "a" is used twice/],
  [{ bindings: [{ agentId: "x", match: { channel: "slack" } }] }, /bindings\[0\].agentId: expected one of main/],
  [[], /expected object/],
])("a wrong value stops the start with its path: %j", (settings, message) => {
  expect(() => parseConfig(settings, "/state")).toThrow(message);
});

test("durations and sizes take units", () => {
  expect(["30d", "1.5 H", 90, "250ms"].map((value) => defineDuration("s").parse(value))).toEqual([
    2_592_000_000, 5_400_000, 90_000, 250,
  ]);
  expect(["20mb", "1 GB", 512].map((value) => byteSizeSchema.parse(value))).toEqual([20 * 2 ** 20, 2 ** 30, 512]);
});

test("an agent's settings override the defaults, but workspaces are not shared", () => {
  const defaults = {
    model: "a/b",
    workspace: "home",
    timeoutSeconds: 5,
    compaction: { reserveTokens: 1, keepRecentTokens: 2 },
  };
  const list = [
    { id: "Work", compaction: { reserveTokens: 9 }, sandbox: { workspaceAccess: "ro" } },
    { id: "home", default: true },
  ];
  const { agents, defaultAgent } = parseConfig({ agents: { defaults, list } }, "/state");
  expect(defaultAgent).toMatchObject({ id: "home", workspace: join("/state", "home"), workspaceAccess: "rw" });
  expect(agents.get("work")).toMatchObject({
    model: { primary: "a/b" },
    timeoutSeconds: 5000,
    compaction: { reserveTokens: 9, keepRecentTokens: 2 },
    workspace: join("/state", "workspace-work"),
    workspaceAccess: "ro",
  });
});
