import { once } from "node:events";
import { ProtocolSchemas } from "@openclaw/gateway-protocol/schema";
import { Value } from "typebox/value";
import { expect, onTestFinished, test, vi } from "vitest";
import { WebSocket } from "ws";
import { createHarness, MAIN_KEY, repeatWord, toolCallEchoScript } from "../../../../test/support/harness.ts";
import { TOKEN } from "../../../../test/support/processes.ts";
import { METHODS } from "../../methods/table.ts";
import { startGateway } from "../../server.ts";
import { TICK_INTERVAL_MS } from "./hello-ok.ts";

const SCHEMAS_BY_EVENT = { chat: "ChatEvent", agent: "AgentEvent", tick: "TickEvent", shutdown: "ShutdownEvent" };

/** Fields sent in addition to a closed schema. OpenClaw's gateway also sends `sessionKey`, and its clients need it. */
const EXTRA_FIELDS = {
  AgentEvent: ["sessionKey"],
  AgentsDeleteResult: ["backup", "movedTo", "removedJobs", "workspace", "workspaceRetained"],
};

function expectValid(name, value) {
  const standardFields = Object.fromEntries(
    Object.entries(value).filter(([field]) => !EXTRA_FIELDS[name]?.includes(field)),
  );
  const errors = [...Value.Errors(ProtocolSchemas[name], standardFields)];
  expect
    .soft(errors.map((error) => `${name}${error.instancePath} ${error.message} ${JSON.stringify(error.params)}`))
    .toEqual([]);
}

/** For example, `sessions.branches.list` and `Result` give `SessionsBranchesListResult`. */
function findSchemaName(method, suffix) {
  const name = method.replace(/(?:^|\.)(\w)/g, (_, letter) => letter.toUpperCase()) + suffix;
  return name in ProtocolSchemas ? name : undefined;
}

/** Connects a raw client that validates every frame and result against the protocol package's schemas. */
async function connectClient(version, protocol, options = {}) {
  const harness = await createHarness({ script: toolCallEchoScript, ...options });
  const gateway = await startGateway({ engine: harness.engine, token: TOKEN, log: console }, 0);
  onTestFinished(() => gateway.close());
  const ws = new WebSocket(gateway.url.replace("http", "ws"));
  const [resolvers, calledMethods, receivedEvents] = [[], new Set(), new Set()];
  ws.on("message", (data) => {
    const frame = JSON.parse(String(data));
    expectValid(frame.type === "res" ? "ResponseFrame" : "EventFrame", frame);
    if (frame.type === "res") return resolvers[frame.id](frame);
    receivedEvents.add(frame.event);
    if (SCHEMAS_BY_EVENT[frame.event]) expectValid(SCHEMAS_BY_EVENT[frame.event], frame.payload);
  });
  async function callMethod(method, params) {
    const { ok, payload, error } = await new Promise((resolve) =>
      ws.send(JSON.stringify({ type: "req", id: String(resolvers.push(resolve) - 1), method, params })),
    );
    if (!ok) throw new Error(error.message);
    calledMethods.add(method);
    if (findSchemaName(method, "Result")) expectValid(findSchemaName(method, "Result"), payload);
    return payload;
  }
  async function sendMessage(sessionKey, message, extraParams = {}) {
    const idempotencyKey = crypto.randomUUID();
    await callMethod("chat.send", { sessionKey, ...extraParams, message, deliver: false, idempotencyKey });
    await harness.engine.waitUntilIdle();
    return idempotencyKey;
  }
  await once(ws, "message");
  const helloPayload = await callMethod("connect", {
    ...{ minProtocol: protocol, maxProtocol: protocol, caps: ["tool-events"], auth: { token: TOKEN } },
    client: { id: "openclaw-tui", displayName: "openclaw-tui", version, platform: "linux", mode: "ui" },
    ...{ role: "operator", scopes: ["operator.admin"] },
    device: { id: "d", publicKey: "k", signature: "s", signedAt: 1, nonce: "n" },
  });
  expectValid("HelloOk", helloPayload);
  return { harness, gateway, ws, callMethod, sendMessage, calledMethods, receivedEvents };
}

// The next two tests replay requests captured from `openclaw tui` of each release.

test("serves the requests of openclaw tui 2026.5.3", async () => {
  const { callMethod, sendMessage } = await connectClient("2026.5.3", 3);
  const listParams = { includeGlobal: false, includeUnknown: false, agentId: "main" };
  await callMethod("agents.list", {});
  expect((await callMethod("chat.history", { sessionKey: MAIN_KEY, limit: 200 })).messages).toEqual([]);
  await sendMessage(MAIN_KEY, "When is high tide?");
  const [{ sessionId }] = (await callMethod("sessions.list", listParams)).sessions;
  await sendMessage(MAIN_KEY, "And low tide?", { sessionId });
  expect(
    await callMethod("sessions.list", { ...listParams, includeDerivedTitles: true, includeLastMessage: true }),
  ).toMatchObject({
    sessions: [{ derivedTitle: "When is high tide?", lastMessagePreview: "And low tide?" }],
  });
  expect((await callMethod("models.list")).models).toMatchObject([{ id: "scripted", contextWindow: 200_000 }]);
  expect((await callMethod("status")).sessions.count).toBe(1);
  expect(await callMethod("chat.abort", { sessionKey: MAIN_KEY, runId: "over" })).toMatchObject({ aborted: false });
  expect((await callMethod("sessions.reset", { key: MAIN_KEY, reason: "reset" })).entry.sessionId).not.toBe(sessionId);
});

test("serves the requests of openclaw tui 2026.9.6", async () => {
  const { callMethod, sendMessage } = await connectClient("2026.9.6", 4);
  await callMethod("sessions.subscribe", {});
  expect([await callMethod("question.list", {}), await callMethod("plugin.approval.list", {})]).toEqual([
    { questions: [] },
    [],
  ]);
  expect(await callMethod("sessions.describe", { key: MAIN_KEY })).toEqual({ key: MAIN_KEY, session: null });
  const { commands } = await callMethod("commands.list", { agentId: "main", scope: "text", includeArgs: false });
  expect(commands).toContainEqual(expect.objectContaining({ name: "pin", acceptsArgs: true }));
  await callMethod("models.list", { agentId: "main" });
  await sendMessage(MAIN_KEY, "hello");
  await callMethod("sessions.patch", { key: MAIN_KEY, thinkingLevel: "low" });
  await callMethod("sessions.patch", { key: MAIN_KEY, elevatedLevel: "on" });

  const createParams = {
    key: "tui-1",
    agentId: "main",
    parentSessionKey: MAIN_KEY,
    succeedsParent: true,
    emitCommandHooks: true,
  };
  const { key, sessionId } = await callMethod("sessions.create", createParams);
  await expect(callMethod("sessions.create", createParams)).rejects.toThrow(/exists already/);
  const runId = await sendMessage(key, "second", { sessionId });
  expect((await callMethod("chat.history", { sessionKey: key, limit: 200 })).messages).toMatchObject([
    { role: "user", __openclaw: { runId } },
    { role: "assistant", __openclaw: { runId } },
  ]);
  const { session } = await callMethod("sessions.describe", { key });
  expect(session).toMatchObject({ key: "agent:main:tui-1", sessionId, thinkingLevel: "low" });
  expect(session.elevatedLevel).toBeUndefined();
  expect(await callMethod("chat.abort", { sessionKey: key, preserveSideRuns: true })).toMatchObject({ aborted: false });
  for (const unsupportedPatch of [{ fastMode: true }, { responseUsage: "tokens" }, { elevatedLevel: "ask" }])
    await expect(callMethod("sessions.patch", { key, ...unsupportedPatch })).rejects.toThrow(
      Object.keys(unsupportedPatch)[0],
    );
});

test("every method and event conforms to its schema in the protocol package", async () => {
  vi.useFakeTimers({ toFake: ["setInterval", "clearInterval"] });
  onTestFinished(() => vi.useRealTimers());
  const config = { agents: { list: [{ id: "main" }, { id: "old" }] } };
  const client = await connectClient("2026.9.6", 4, { config, files: { "tidemark.json": JSON.stringify(config) } });
  const callMethod = (method, params = {}) => {
    if (findSchemaName(method, "Params")) expectValid(findSchemaName(method, "Params"), params);
    return client.callMethod(method, params);
  };
  const [key, sessionKey] = [MAIN_KEY, MAIN_KEY];
  for (const text of [repeatWord(500), '{"tool":"list"}', "birch"]) await client.sendMessage(MAIN_KEY, text);
  await client.harness.receiveAndWait({ chatType: "group" });
  for (const method of ["agents.list", "models.list", "commands.list", "question.list", "cron.status"])
    await callMethod(method);
  await callMethod("chat.history", { sessionKey });
  await callMethod("chat.abort", { sessionKey });
  await callMethod("sessions.patch", { key, label: "Boat" });
  await callMethod("sessions.cleanup", { enforce: false });

  const [{ messageId: entryId }] = (await callMethod("sessions.search", { query: "birch" })).results.filter(
    ({ role }) => role === "user",
  );
  await callMethod("sessions.fork", { sessionKey, entryId });
  await callMethod("sessions.rewind", { sessionKey, entryId });
  const { branches } = await callMethod("sessions.branches.list", { sessionKey });
  await callMethod("sessions.branches.switch", { sessionKey, leafEntryId: branches[1].leafEntryId });
  await callMethod("sessions.compact", { key });
  const [{ checkpointId }] = (await callMethod("sessions.compaction.list", { key })).checkpoints;
  expectValid(
    "SessionCompactionCheckpoint",
    (await callMethod("sessions.compaction.get", { key, checkpointId })).checkpoint,
  );
  await callMethod("sessions.compaction.branch", { key, checkpointId });

  const { id } = await callMethod("cron.add", {
    ...{ name: "Tides", schedule: { kind: "every", everyMs: 3_600_000 }, sessionTarget: "isolated", wakeMode: "now" },
    payload: { kind: "agentTurn", message: "Look" },
  });
  await callMethod("cron.run", { id, mode: "force" });
  expectValid("CronJob", await callMethod("cron.update", { id, patch: { enabled: false } }));
  expectValid("CronJob", (await callMethod("cron.list", { includeDisabled: true })).jobs[0]);
  expectValid("CronRunLogEntry", (await callMethod("cron.runs", { id })).entries[0]);
  for (const row of (await callMethod("sessions.list")).sessions) expectValid("SessionRow", row);
  expectValid("SessionRow", (await callMethod("sessions.describe", { key, includeLastMessage: true })).session);
  await callMethod("cron.remove", { id });

  await callMethod("sessions.reset", { key });
  await callMethod("sessions.delete", { key: (await callMethod("sessions.create", { label: "Spare" })).key });
  await callMethod("agents.delete", { agentId: "old" });
  await expect(client.callMethod("sessions.list", { limit: 0 })).rejects.toThrow(/limit/);
  vi.advanceTimersByTime(TICK_INTERVAL_MS);
  await Promise.all([client.gateway.close(), once(client.ws, "close")]);

  const methodsWithSchema = Object.keys(METHODS).filter(
    (name) => findSchemaName(name, "Params") || findSchemaName(name, "Result"),
  );
  expect(methodsWithSchema.filter((name) => !client.calledMethods.has(name))).toEqual([]);
  expect(Object.keys(SCHEMAS_BY_EVENT).filter((name) => !client.receivedEvents.has(name))).toEqual([]);
});
