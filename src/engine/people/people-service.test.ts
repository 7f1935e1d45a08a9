import "../../../test/support/skip-syncs.ts";
import * as fc from "fast-check";
import { expect, test, vi } from "vitest";
import {
  createHarness,
  getLastText,
  getPromptText,
  hangForever,
  repeatWord,
  toolCallEchoScript,
} from "../../../test/support/harness.ts";
import { findFilesContaining } from "../../../test/support/scratch.ts";

const formatToolCall = (tool, args) => JSON.stringify({ tool, ...args });
const createSender = (id, overrides) => ({ senderId: id, chatId: id, ...overrides });

test("no model request for one audience contains another audience's text, for random action sequences", async () => {
  const audiences = [
    createSender("1"),
    createSender("ann"),
    createSender("Ann"),
    createSender("ann", { channel: "slack" }),
    createSender("1", { chatType: "group", chatId: "ann" }),
    createSender("ann", { chatType: "group", chatId: "g" }),
  ];
  let [activeIndex, entryIds] = [0, []];
  const actions = [
    (secret) => `Common ground: ${secret} ${repeatWord(300)}`,
    (secret) => `/pin common ${secret}`,
    (secret) => formatToolCall("remember", { text: `Rule: common ${secret}` }),
    (secret) => formatToolCall("write", { path: "common.txt", content: secret }),
    (secret) => formatToolCall("sessions_spawn", { task: formatToolCall("remember", { text: `common ${secret}` }) }),
    () => formatToolCall("sessions_spawn", { task: formatToolCall("recall", { query: "common" }) }),
    () => formatToolCall("sessions_spawn", { task: formatToolCall("read", { path: "common.txt" }) }),
    () => formatToolCall("recall", { query: "what common ground is there" }),
    (_, randomInt) => formatToolCall("recall_open", { id: entryIds[randomInt % entryIds.length] ?? "MEMORY.md" }),
    () => formatToolCall("recall_open", { id: "memory/2027-03-10.md" }),
    () => formatToolCall("read", { path: "common.txt" }),
    (secret) => formatToolCall("schedule", { action: "add", text: secret, every: "1h" }),
    () => formatToolCall("schedule", { action: "list" }),
    ...["/search common", "/compact", "/new", "/history", "/resume", "/undo"].map((text) => () => text),
  ];
  const observedTexts = audiences.map(() => "");
  const recordRequests = (script) => (request) => {
    observedTexts[activeIndex] += getPromptText(request);
    return script(request);
  };
  const harness = await createHarness({
    window: 16_000,
    config: { session: { owners: ["telegram:1"] } },
    script: recordRequests(toolCallEchoScript),
    summary: recordRequests((request) => `Said: ${[...new Set(getPromptText(request).match(/secret\d/g))]}`),
    flush: recordRequests(() => "NO_REPLY"),
  });
  const stepArbitrary = fc.tuple(fc.nat(audiences.length - 1), fc.constantFrom(...actions), fc.nat(), fc.nat(6));
  for (const [audienceIndex, action, randomInt, threadChoice] of await fc.sample(stepArbitrary, { numRuns: 600 })) {
    activeIndex = audienceIndex;
    const thread = threadChoice < 2 ? { threadId: `t${randomInt % 3}` } : {};
    const run = await harness.receive({
      ...audiences[audienceIndex],
      ...thread,
      text: action(`secret${audienceIndex}`, randomInt),
    });
    observedTexts[audienceIndex] += JSON.stringify(await harness.engine.chat.waitForOutcome(run));
    await harness.engine.waitUntilIdle();
    const { items } = await harness.engine.chat.getHistory(run.key, { limit: 2 });
    entryIds = [...entryIds, ...items.map(({ id }) => id)];
  }
  expect(observedTexts.map((text) => [...new Set(text.match(/secret\d/g))])).toEqual(
    observedTexts.map((_, audienceIndex) => [`secret${audienceIndex}`]),
  );
  expect(observedTexts.filter((text) => /\] id [^\\]+\\n[^\\]*secret/.test(text))).toHaveLength(audiences.length);
}, 60_000);

test("forgetting a person erases all of their data and none of another person's", async () => {
  const config = {
    session: { identityLinks: { ann: ["telegram:7", "slack:U7"] } },
    agents: { defaults: { compaction: { truncateAfterCompaction: true } } },
  };
  const script = (request) => (getLastText(request).startsWith("hang") ? hangForever() : toolCallEchoScript(request));
  let harness = await createHarness({
    config,
    script,
    window: 8000,
    summary: (request) => /zq\w+/.exec(getPromptText(request))[0],
  });
  const populateData = async (origin, secret) => {
    const texts = [
      ...[`${secret} ${repeatWord(2500)}`, secret, "/compact", `/pin ${secret}`, "/new", secret],
      formatToolCall("remember", { text: secret }),
      formatToolCall("write", { path: "deep/file.txt", content: secret }),
      formatToolCall("sessions_spawn", { task: secret }),
      formatToolCall("schedule", { action: "add", text: secret, every: "1h" }),
    ];
    for (const text of texts) await harness.receiveAndWait({ ...origin, senderName: `${secret}name`, text });
    await harness.receiveAndWait({ ...origin, threadId: "3", text: secret });
    const { key } = await harness.receive({ ...origin, text: `/search ${secret}` });
    const fork = await harness.engine.branches.fork(key);
    await harness.sendAndWait(secret, fork.key);
    await harness.engine.sessions.delete(fork.key);
    await harness.engine.waitUntilIdle();
  };
  await populateData(createSender("7"), "zq7kelp");
  await populateData(createSender("U7", { channel: "slack" }), "zq7kelp");
  await populateData(createSender("8"), "zq8reef");
  await harness.engine.cron.add({
    name: "News",
    schedule: { kind: "every", everyMs: 60_000 },
    payload: { kind: "agentTurn", message: "zq7kelp" },
    delivery: { channel: "telegram", to: "7" },
  });
  harness.clock.advance(3_600_000);
  await harness.engine.waitUntilIdle();
  expect(await harness.engine.outbox.list()).toHaveLength(4);
  await harness.engine.sessions.search({ query: "zq7kelp", limit: 1, waitMs: 20_000 });
  const runs = [];
  for (const text of ["hang zq7kelp", "zq7kelp waits"])
    runs.push(await harness.receive({ ...createSender("7"), text }));
  const outcomes = Promise.all(runs.map((run) => harness.engine.chat.waitForOutcome(run)));
  await vi.waitFor(() => expect(getLastText(harness.getLastRequest())).toMatch(/^hang/));

  const personExport = await harness.engine.people.export("slack:U7");
  expect(JSON.stringify(personExport)).not.toContain("zq8reef");
  expect(personExport.files.map(({ name }) => name).sort()).toEqual(["deep/file.txt", "memory/2027-03-10.md"]);
  expect(personExport.sessions.flatMap(({ waiting }) => waiting)).toHaveLength(2);
  expect(personExport.transcripts.map(({ name }) => name)).toEqual(
    expect.arrayContaining(
      findFilesContaining(harness.dir, "zq7kelp").filter(
        (name) => name.includes(".jsonl") && !personExport.jobs.some(({ id }) => name.startsWith(id)),
      ),
    ),
  );

  const listOtherUserFiles = () =>
    findFilesContaining(harness.dir, "zq8reef").filter((name) => !/sqlite|sessions\.json/.test(name));
  const filesBefore = listOtherUserFiles();
  await harness.engine.people.forget("ann");
  expect((await outcomes).map(({ kind }) => kind)).toEqual(["aborted", "aborted"]);
  // The search index prefix-compresses terms, so search for the suffix.
  expect([findFilesContaining(harness.dir, "kelp"), listOtherUserFiles()]).toEqual([[], filesBefore]);
  harness = await harness.restart();
  expect(findFilesContaining(harness.dir, "kelp")).toEqual([]);
  expect((await harness.receiveAndWait({ ...createSender("8"), text: "/search zq8reef" })).text).toContain("zq8reef");
  await harness.receiveAndWait({ ...createSender("7"), text: "Hello." });
  expect(getPromptText(harness.getLastRequest())).not.toContain("kelp");
});

test("forgetting a person removes the jobs that they created in a group, and cancels their run there", async () => {
  const config = { session: { identityLinks: { ann: ["telegram:7", "slack:U7"] } } };
  const script = (request) => (getLastText(request) === "hang" ? hangForever() : toolCallEchoScript(request));
  const harness = await createHarness({ config, script });
  const createGroupMessage = (senderId, text) => ({ senderId, chatType: "group", chatId: "-1", text });
  for (const senderId of ["7", "8"])
    await harness.receiveAndWait(
      createGroupMessage(
        senderId,
        formatToolCall("schedule", { action: "add", text: `job of ${senderId}`, every: "1h" }),
      ),
    );
  const outcome = harness.engine.chat.waitForOutcome(await harness.receive(createGroupMessage("7", "hang")));
  await vi.waitFor(() => expect(getLastText(harness.getLastRequest())).toBe("hang"));

  expect((await harness.engine.people.export("slack:U7")).jobs).toMatchObject([{ name: "job of 7" }]);
  expect(await harness.engine.people.forget("slack:U7")).toMatchObject({ jobs: 1 });
  expect(await outcome).toMatchObject({ kind: "aborted" });
  await harness.engine.waitUntilIdle();
  expect((await harness.engine.cron.list()).jobs).toMatchObject([{ name: "job of 8" }]);
  expect(
    await harness.storage.spending.getTotals({ period: "", agentId: "main", person: "person:linked:ann" }),
  ).toEqual([]);
});

test.each([
  ["ann", /names no person/],
  ["telegram:1", /is an owner/],
])("%s cannot be forgotten", async (person, errorPattern) => {
  const harness = await createHarness({ config: { session: { owners: ["telegram:1"] } } });
  await expect(harness.engine.people.forget(person)).rejects.toThrow(errorPattern);
});

test.each([
  ["an owner", { session: { dmScope: "per-channel-peer", owners: ["telegram:7"] } }, "telegram:7"],
  ["linked", { session: { identityLinks: { ann: ["telegram:7"] } } }, "linked:ann"],
  ["served by another agent", { agents: { list: [{ id: "old" }] } }, "telegram:7"],
])("forgetting erases all data of a person who was previously %s", async (_, config, person) => {
  let harness = await createHarness({ config });
  for (const text of ["kelp", "/new", "kelp"])
    await harness.receiveAndWait({ ...createSender("7"), senderName: "kelp", text });
  harness = await harness.restart({ config: {} });
  await harness.engine.people.forget(person);
  expect(findFilesContaining(harness.dir, "kelp")).toEqual([]);
});
