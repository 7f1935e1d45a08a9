import { describe, expect, test, vi } from "vitest";
import { createHarness, getPromptText, toolCallEchoScript } from "../../../test/support/harness.ts";
import { RowTable } from "../../storage/files/journal/row-table.ts";
import { openEngine } from "../open-engine.ts";

const options = { script: toolCallEchoScript };
const groupOrigin = { channel: "slack", chatType: "group", chatId: "general", senderId: "U1" };
const createSender = (channel, id, overrides = {}) => ({ channel, chatId: id, senderId: id, ...overrides });
const [telegram, discord] = [createSender("telegram", "7"), createSender("discord", "9")];
const identityLinks = { alice: ["telegram:7", "telegram:8", "discord:9"] };
const createSessionOptions = (session) => ({ config: { session } });

async function sendText(harness, origin, text) {
  await harness.clock.advance(1000);
  return (await harness.receiveAndWait({ ...origin, text })).text;
}
const callTool = (harness, origin, tool, args = {}) => sendText(harness, origin, JSON.stringify({ tool, ...args }));

async function getPrompt(harness, origin) {
  await sendText(harness, origin, "hello");
  return getPromptText(harness.getLastRequest());
}

async function listKeys(harness) {
  return (await harness.storage.listRows({ limit: -1 })).rows.map(({ key }) => key.replace("agent:main:", "")).sort();
}

/** Stores an archive, a live context, a pin, a note, a file and a reminder, each of which contains `marker`. */
async function storeData(harness, origin, marker) {
  await sendText(harness, origin, `lighthouse ${marker}archive`);
  await sendText(harness, origin, "/new");
  await sendText(harness, origin, `/pin ${marker}pin`);
  await callTool(harness, origin, "write", { path: "MEMORY.md", content: `- ${marker}note` });
  await callTool(harness, origin, "write", { path: `${marker}.txt`, content: `${marker}file` });
  await callTool(harness, origin, "schedule", { action: "add", text: `${marker}reminder`, every: "2h" });
  for (const text of ["one", "two", "three", `${marker}context`]) await sendText(harness, origin, text);
}

async function expectReachable(harness, origin, marker) {
  const prompt = await getPrompt(harness, origin);
  for (const kind of ["context", "pin", "note"]) expect(prompt).toContain(marker + kind);
  expect(await sendText(harness, origin, "/pins")).toContain(`${marker}pin`);
  expect(await callTool(harness, origin, "read", { path: "MEMORY.md" })).toContain(`${marker}note`);
  expect(await callTool(harness, origin, "read", { path: `${marker}.txt` })).toContain(`${marker}file`);
  expect(await callTool(harness, origin, "recall", { query: "lighthouse" })).toContain(`${marker}archive`);
  expect(await callTool(harness, origin, "schedule", { action: "list" })).toContain(`${marker}reminder`);
}

async function expectUnreachable(harness, origin, marker) {
  const outputs = [
    await getPrompt(harness, origin),
    await sendText(harness, origin, "/pins"),
    await callTool(harness, origin, "list"),
    await callTool(harness, origin, "read", { path: "MEMORY.md" }),
    await callTool(harness, origin, "recall", { query: "lighthouse" }),
    await callTool(harness, origin, "schedule", { action: "list" }),
  ];
  expect(outputs.join("\n")).not.toContain(marker);
}

/** Produces what format 1 stored for a non-default account: a key without the account, and the account in the row. */
async function assignAccount(harness, key, accountId) {
  await harness.storage.updateSessionStoreEntry(`agent:main:${key}`, (row) => ({ ...row, lastAccountId: accountId }));
  for (const { id, sessionTarget } of (await harness.engine.cron.list()).jobs)
    if (sessionTarget === `session:agent:main:${key}`)
      await harness.engine.cron.update(id, { delivery: { accountId } });
}

async function reopenWithoutResume({ engine, clock }, identityLinks) {
  await engine.close();
  const config = { ...engine.config, session: { ...engine.config.session, identityLinks } };
  const reopenedEngine = await openEngine({ config, clock, log: { info() {}, warn() {}, error() {} } });
  return { storage: reopenedEngine.storage, engine: reopenedEngine };
}

describe.each([
  ["a group", {}, groupOrigin, "slack:group:general"],
  ["a channel", {}, { ...groupOrigin, chatType: "channel" }, "slack:channel:general"],
  ["a thread", {}, { ...groupOrigin, threadId: "5" }, "slack:group:general:thread:5"],
  ["a topic", {}, { ...groupOrigin, channel: "telegram", threadId: "5" }, "telegram:group:general:topic:5"],
  ["a per-channel-peer chat", { dmScope: "per-channel-peer" }, createSender("slack", "U2"), "slack:direct:U2"],
  ["a per-peer chat", { dmScope: "per-peer" }, createSender("slack", "U2"), "direct:U2"],
])("%s", (_name, session, origin, oldKey) => {
  test("stored without its account is reachable only from the account in its row", async () => {
    const previousHarness = await createHarness({
      ...options,
      ...createSessionOptions({ ...session, owners: ["slack:U1", "telegram:U1"] }),
    });
    await storeData(previousHarness, origin, "kiwi");
    await callTool(previousHarness, origin, "recall", { query: "lighthouse" });
    await assignAccount(previousHarness, oldKey, "Acme");
    const harness = await previousHarness.restart();
    await expectUnreachable(harness, origin, "kiwi");
    await expectUnreachable(harness, { ...origin, accountId: "globex" }, "kiwi");
    await expectReachable(harness, { ...origin, accountId: "acme" }, "kiwi");
  });
});

test("a thread follows its own account, and the files follow the group's", async () => {
  const previousHarness = await createHarness(options);
  const thread = { ...groupOrigin, threadId: "5" };
  await sendText(previousHarness, thread, "threadtext");
  await callTool(previousHarness, groupOrigin, "write", { path: "a.txt", content: "groupfile" });
  await assignAccount(previousHarness, "slack:group:general:thread:5", "globex");
  const harness = await previousHarness.restart();
  expect(await listKeys(harness)).toEqual(["slack:globex:group:general:thread:5", "slack:group:general"]);
  expect(await callTool(harness, groupOrigin, "read", { path: "a.txt" })).toContain("groupfile");
  expect(await callTool(harness, groupOrigin, "recall", { query: "threadtext" })).not.toMatch(
    /U1.*threadtext|threadtext.*U1/s,
  );
  expect(await getPrompt(harness, { ...thread, accountId: "globex" })).toContain("threadtext");
});

test("a sub-agent's transcript follows the audience of its parent", async () => {
  const previousHarness = await createHarness({ ...options, ...createSessionOptions({ owners: ["slack:U1"] }) });
  await callTool(previousHarness, groupOrigin, "sessions_spawn", { task: "lighthouse kiwitask" });
  await previousHarness.engine.waitUntilIdle();
  expect(await listKeys(previousHarness)).toHaveLength(2);
  await callTool(previousHarness, groupOrigin, "recall", { query: "lighthouse" });
  await assignAccount(previousHarness, "slack:group:general", "acme");
  const harness = await previousHarness.restart();
  await expectUnreachable(harness, groupOrigin, "kiwi");
  const child = (await harness.storage.listRows({ search: "subagent", limit: 1 })).rows[0];
  expect(child.row.spawnedBy).toBe("agent:main:slack:acme:group:general");
  expect((await harness.storage.readSession(child.key)).header.tidemark.audience).toBe(
    "group:slack:acme:group:general",
  );
});

test("a waiting message is answered under the key of its own account", async () => {
  const previousHarness = await createHarness(options);
  await sendText(previousHarness, groupOrigin, "acmetext");
  await assignAccount(previousHarness, "slack:group:general", "acme");
  previousHarness.engine.stopClaimingWork();
  const { senderId: _, ...address } = groupOrigin;
  const input = { text: "waiting", sender: { id: "slack:U1", isOwner: false }, queueMode: "followup", receivedAt: 0 };
  for (const accountId of ["default", "acme", "globex"]) {
    const queuedInput = { ...input, runId: accountId, address: { ...address, accountId } };
    await previousHarness.storage.acceptInput("agent:main:slack:group:general", queuedInput, 10);
  }
  const harness = await previousHarness.restart();
  for (const [runId, prefix] of Object.entries({ default: "", acme: "acme:", globex: "globex:" })) {
    const key = `agent:main:slack:${prefix}group:general`;
    expect(await harness.engine.chat.waitForOutcome({ key, runId })).toMatchObject({ text: "waiting" });
    expect((await harness.readHistory(key)).includes("user: acmetext")).toBe(runId === "acme");
  }
});

test.each([undefined, "per-peer", "per-account-channel-peer"])(
  "a new link merges the data of every identity under dmScope %s",
  async (dmScope) => {
    const previousHarness = await createHarness({ ...options, ...createSessionOptions({ dmScope }) });
    const secondSender = createSender("telegram", "8");
    await storeData(previousHarness, telegram, "kiwi");
    await storeData(previousHarness, discord, "mango");
    await storeData(previousHarness, secondSender, "papaya");
    const { runId } = await previousHarness.receive({ ...telegram, messageId: "m1", text: "kiwicontext" });
    await vi.waitFor(async () => expect(await previousHarness.storage.countPendingInputs()).toBe(0), 5000);
    const harness = await previousHarness.restart(createSessionOptions({ dmScope, identityLinks }));
    expect(await harness.receive({ ...telegram, messageId: "m1" })).toMatchObject({ runId, isRepeat: true });
    await expectReachable(harness, telegram, "kiwi");
    await expectReachable(harness, telegram, "papaya");
    await expectReachable(harness, discord, "mango");
    expect(await callTool(harness, discord, "read", { path: "kiwi.txt" })).toContain("kiwifile");

    const exportedData = JSON.stringify(await harness.engine.people.export("alice"));
    for (const marker of ["kiwi", "mango", "papaya"])
      for (const kind of ["archive", "pin", "file", "reminder"]) expect(exportedData).toContain(marker + kind);
    await harness.engine.people.forget("telegram:7");
    expect(await listKeys(harness)).toEqual([]);
    const unlinkedHarness = await harness.restart(createSessionOptions({ dmScope }));
    for (const person of ["linked:alice", "telegram:7", "telegram:8", "discord:9"])
      expect(await unlinkedHarness.engine.people.export(person)).toMatchObject({
        transcripts: [],
        files: [],
        jobs: [],
      });
  },
);

// On files, "commit" fails the journal transaction of a move after the transcripts' headers have been replaced.
const operations = ["mergeAudience", "moveSession", ...(process.env.TIDEMARK_TEST_POSTGRES ? [] : ["commit"])];

test.each(operations)("a failure at %s is completed by the next start", async (operation) => {
  const session = { dmScope: "per-peer", identityLinks: { alice: ["discord:9"] } };
  const previousHarness = await createHarness({ ...options, ...createSessionOptions(session) });
  await storeData(previousHarness, telegram, "kiwi");
  await storeData(previousHarness, createSender("telegram", "8"), "papaya");
  await storeData(previousHarness, discord, "mango");
  const { engine, storage } = await reopenWithoutResume(previousHarness, identityLinks);
  const [target, method] = operation === "commit" ? [RowTable.prototype, "change"] : [storage.relocator, operation];
  const originalMethod = target[method];
  const spy = vi
    .spyOn(target, method)
    .mockImplementationOnce(originalMethod)
    .mockImplementation(() => {
      throw new Error("disk full");
    });
  await expect(engine.resume()).rejects.toThrow("disk full");
  spy.mockRestore();
  await engine.close();

  const harness = await previousHarness.restart(createSessionOptions({ ...session, identityLinks }));
  expect(await listKeys(harness)).toEqual(["direct:alice"]);
  for (const marker of ["kiwi", "papaya", "mango"]) await expectReachable(harness, telegram, marker);
  const notes = await harness.storage.getDirectory("main", "person:linked:alice").read("MEMORY.md");
  expect(notes.trim().split("\n").sort()).toEqual(["- kiwinote", "- mangonote", "- papayanote"]);
  expect(await Array.fromAsync(harness.storage.listSessions("agent:main:direct:alice"))).toHaveLength(6);
});

test("files with the same path are all kept, also those of an identity without a session", async () => {
  const previousHarness = await createHarness(options);
  const files = {
    "person:linked:alice": { "plan.txt": "linked", "same.txt": "same", trip: "file", "MEMORY.md": "- likes teapots" },
    "person:telegram:direct:7": {
      "plan.txt": "own",
      "same.txt": "same",
      "trip/a.txt": "a",
      "MEMORY.md": "- likes tea",
    },
  };
  for (const [audience, contents] of Object.entries(files))
    for (const [path, text] of Object.entries(contents))
      await previousHarness.storage.getDirectory("main", audience).write(path, text);
  const harness = await previousHarness.restart(createSessionOptions({ identityLinks }));
  const exportedData = (await harness.engine.people.export("alice")).files;
  expect(Object.fromEntries(exportedData.map(({ name, text }) => [name, text]))).toEqual({
    "MEMORY.md": "- likes teapots\n- likes tea\n",
    "plan.txt": "linked",
    "plan-2.txt": "own",
    "same.txt": "same",
    trip: "file",
    "trip-2/a.txt": "a",
  });
});

test("a sender whose id equals a link's name stays separate when the link is added, removed and restored", async () => {
  const senderWithLinkName = createSender("telegram", "alice");
  const previousHarness = await createHarness(options);
  await storeData(previousHarness, telegram, "kiwi");
  await storeData(previousHarness, senderWithLinkName, "mango");
  let harness = previousHarness;
  for (const links of [identityLinks, {}, identityLinks]) {
    harness = await harness.restart(createSessionOptions({ identityLinks: links }));
    await expectReachable(harness, senderWithLinkName, "mango");
    await expectUnreachable(harness, senderWithLinkName, "kiwi");
    await expectUnreachable(harness, telegram, "mango");
    if (links === identityLinks) await expectReachable(harness, telegram, "kiwi");
    else expect(JSON.stringify(await harness.engine.people.export("linked:alice"))).toContain("kiwiarchive");
  }
});

test("an identity that leaves a link gets none of its data, not even through a job", async () => {
  const previousHarness = await createHarness({
    ...options,
    ...createSessionOptions({ dmScope: "per-peer", identityLinks }),
  });
  await storeData(previousHarness, discord, "mango");
  await callTool(previousHarness, telegram, "schedule", { action: "add", text: "ownreminder", every: "2h" });
  const payload = { kind: "systemEvent", text: "operator" };
  const schedule = { kind: "every", everyMs: 7_200_000 };
  const job = await previousHarness.engine.cron.add({
    name: "job",
    schedule,
    payload,
    sessionTarget: "session:direct:alice",
  });
  const harness = await previousHarness.restart(
    createSessionOptions({ dmScope: "per-peer", identityLinks: { alice: ["discord:9"] } }),
  );
  await harness.engine.cron.run(job.id);
  await harness.engine.cron.run((await harness.engine.cron.list()).jobs.find(({ name }) => name === "ownreminder").id);
  expect(getPromptText(harness.getLastRequest())).not.toContain("mango");
  await harness.engine.waitUntilIdle();
  const outboundMessages = (await harness.storage.records.list("outbound")).filter(
    ({ value }) => value.address.channel === "telegram",
  );
  expect(outboundMessages.map(({ value }) => value.text)).toEqual([expect.stringContaining("ownreminder")]);
  await expectUnreachable(harness, telegram, "mango");
  await expectReachable(harness, discord, "mango");
});

test.runIf(process.env.TIDEMARK_TEST_POSTGRES)("two gateways that start together merge once", async () => {
  const previousHarness = await createHarness(options);
  await storeData(previousHarness, telegram, "kiwi");
  await storeData(previousHarness, createSender("telegram", "8"), "papaya");
  const [harness, otherGateway] = await Promise.all(
    [1, 2].map(() => previousHarness.restart(createSessionOptions({ identityLinks }))),
  );
  // `expectReachable` reads the model requests of `h`, so every turn must run on that gateway.
  otherGateway.engine.stopClaimingWork();
  expect(await Array.fromAsync(harness.storage.listSessions("agent:main:telegram:direct:alice"))).toHaveLength(4);
  for (const marker of ["kiwi", "papaya"]) await expectReachable(harness, telegram, marker);
});

test("a process that resumes only a named session leaves the linked sessions in place", async () => {
  const previousHarness = await createHarness({ ...options, ...createSessionOptions({ identityLinks }) });
  await sendText(previousHarness, telegram, "hello");
  const { engine, storage } = await reopenWithoutResume(previousHarness, {});
  await engine.resume("agent:main:main");
  const keys = await listKeys({ storage });
  await engine.close();
  expect(keys).toEqual(["telegram:direct:alice"]);
});

test("a start with many chats reads all rows only after the links have changed", async () => {
  let harness = await createHarness(options);
  await storeData(harness, telegram, "tg");
  await harness.storage.updateSessionStore("main", (rows) => {
    for (let index = 0; index < 500; index++)
      rows.set(`agent:main:slack:direct:U${index}`, { sessionId: `session-${index}`, updatedAt: 1 });
  });
  harness = await harness.restart();
  await harness.engine.close();
  harness.clock.step(2 * 86_400_000);

  const engine = await openEngine({
    config: harness.engine.config,
    clock: harness.clock,
    log: console,
    models: [harness.model],
  });
  const listRows = vi.spyOn(engine.storage, "listRows");
  await engine.resume();
  const pages = await Promise.all(listRows.mock.results.map(({ value }) => value));
  await engine.close();
  expect(pages.length).toBeGreaterThan(0);
  expect(pages.flatMap(({ rows }) => rows).length).toBeLessThan(10);

  harness = await harness.restart(createSessionOptions({ identityLinks }));
  expect(await listKeys(harness)).toContain("telegram:direct:alice");
  expect(await sendText(harness, telegram, "/pins")).toContain("tgpin");
});
