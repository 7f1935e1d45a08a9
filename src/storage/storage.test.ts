import { describe, expect, onTestFinished, test } from "vitest";
import { createStorageConfig } from "../../test/support/postgres.ts";
import { createTempDirectory } from "../../test/support/scratch.ts";
import { parseConfig } from "../config/config.ts";
import { FakeClock } from "../testing/fake-clock.ts";
import { openStorage } from "./open-storage.ts";
import { tokenizeRanges } from "./shared/passages.ts";

// The contract of every back end. `npm test` runs it on files, and `npm run test:postgres` on a database.

const KEY = "agent:main:main";
const SPECIAL_TEXT = "nul \0 half \ud83d quote ' \" \\ 🌊\r\n";
const REPLIED_OUTCOME = { kind: "replied", text: SPECIAL_TEXT } as const;

async function openFixture(directory = createTempDirectory(), clock = new FakeClock(Date.UTC(2027, 2, 10))) {
  const log = { info() {}, warn() {}, error() {} };
  const storage = await openStorage({ config: parseConfig(createStorageConfig(directory), directory), clock, log });
  onTestFinished(() => storage.close());
  storage.search.start(() => "owner");
  const commitBatch = async (batch, key = KEY) => {
    const claim = await storage.acquireClaim(key);
    await claim.load();
    return claim.commit(batch).finally(() => claim.release());
  };
  return {
    storage,
    clock,
    commitBatch,
    dir: directory,
    reopen: () => storage.close().then(() => openFixture(directory, clock)),
  };
}

const createInput = (runId, text = runId) => ({
  runId,
  text,
  receivedAt: 1,
  sender: { isOwner: true },
  queueMode: "followup",
});
const createFreshStart = (sessionId, audience = "owner") => ({ kind: "fresh", sessionId, audience });
const createUserEntry = (id, content = id, overrides = {}) => ({
  ...{ type: "message", id, timestamp: "2027-03-10T00:00:00.000Z", ...overrides },
  message: { role: "user", content, timestamp: 1 },
});
const collectEntryIds = (items) => Array.fromAsync(items, ({ entry }) => entry.id);

describe("the inbox", () => {
  test("preserves order, detects a duplicate run id and enforces maxPending", async () => {
    const { storage } = await openFixture();
    for (const id of ["b", "a"])
      expect(await storage.acceptInput(KEY, createInput(id), 2)).toEqual({ status: "accepted" });
    expect(await storage.acceptInput(KEY, createInput("b", "other"), 2)).toEqual({ status: "repeat" });
    expect(await storage.acceptInput(KEY, createInput("c"), 2)).toEqual({ status: "full" });
    expect(await storage.listInbox(KEY)).toEqual([{ input: createInput("b") }, { input: createInput("a") }]);
    expect(await storage.listPendingKeys()).toEqual([KEY]);
    expect(await storage.countPendingInputs()).toBe(2);
  });

  test("retains a run's first outcome, and its input until a commit completes it", async () => {
    const { storage, commitBatch, reopen } = await openFixture();
    const outcome = { kind: "aborted", reason: "stop" };
    await storage.acceptInput(KEY, createInput("a"), 9);
    await storage.storeOutcomes(KEY, [{ runId: "a", outcome }], { keepInput: true });
    expect(await storage.listInbox(KEY)).toEqual([{ input: createInput("a"), outcome }]);
    await commitBatch({
      start: createFreshStart("s"),
      entries: [createUserEntry("1")],
      completions: [{ runId: "a", outcome: REPLIED_OUTCOME }],
    });
    const reopenedStorage = (await reopen()).storage;
    expect(await reopenedStorage.listPendingKeys()).toEqual([]);
    expect(await reopenedStorage.countPendingInputs()).toBe(0);
    expect(await reopenedStorage.acceptInput(KEY, createInput("a"), 9)).toEqual({ status: "repeat", outcome });
  });

  test("accepts only one of several concurrent inputs with the same run id", async () => {
    const { storage } = await openFixture();
    const results = await Promise.all(Array.from({ length: 8 }, () => storage.acceptInput(KEY, createInput("a"), 9)));
    expect(results.filter(({ status }) => status === "accepted")).toHaveLength(1);
  });
});

describe("transcripts", () => {
  test("are walked along the active branch from any cursor, and read in write order", async () => {
    const { storage, commitBatch } = await openFixture();
    await commitBatch({
      start: createFreshStart("s"),
      entries: [createUserEntry("1"), createUserEntry("2"), createUserEntry("3")],
    });
    const session = await commitBatch({
      entries: [createUserEntry("4", "4", { parentId: "1" }), createUserEntry("5")],
    });
    expect(session.entries.map(({ id }) => id)).toEqual(["1", "4", "5"]);
    expect((await storage.readSession(KEY)).entries).toEqual(session.entries);
    const walkItems = await Array.fromAsync(storage.walkBranch(KEY));
    expect(await collectEntryIds(storage.walkBranch(KEY, { cursor: walkItems[1].getCursor() }))).toEqual(["4", "1"]);
    expect(await collectEntryIds(storage.walkBranch(KEY, { entryId: "3" }))).toEqual(["3", "2", "1"]);
    expect(await collectEntryIds(storage.readEntries(KEY))).toEqual(["1", "2", "3", "4", "5"]);
  });

  test("continue in a successor, and stay readable after a reset", async () => {
    const { storage, commitBatch, clock } = await openFixture();
    const { entries } = await commitBatch({
      start: createFreshStart("a"),
      entries: [createUserEntry("1"), createUserEntry("2")],
    });
    await clock.advance(1000);
    await commitBatch({
      start: { ...createFreshStart("b"), kind: "successor", copiedEntries: entries },
      entries: [createUserEntry("3")],
    });
    expect(await collectEntryIds(storage.walkBranch(KEY))).toEqual(["3", "2", "1"]);
    await clock.advance(1000);
    await commitBatch({ start: createFreshStart("c"), entries: [createUserEntry("4")] });
    expect(await Array.fromAsync(storage.listSessions(KEY), ({ sessionId }) => sessionId)).toEqual(["c", "b"]);
    expect(await collectEntryIds(storage.walkBranch(KEY))).toEqual(["4"]);
    expect(await collectEntryIds(storage.walkBranch(KEY, undefined, "b"))).toEqual(["3", "2", "1"]);
  });
});

test("rows are listed newest first, filtered, updated atomically and removed", async () => {
  const { storage, commitBatch, clock } = await openFixture();
  for (const name of ["a", "b", "c"]) {
    await clock.advance(1000);
    await commitBatch(
      { start: createFreshStart(name), row: (row) => ({ ...row, label: `100% ${name}` }) },
      `agent:main:${name}`,
    );
  }
  const listKeys = async (query) => (await storage.listRows({ limit: 9, ...query })).rows.map(({ key }) => key.at(-1));
  expect(await listKeys({})).toEqual(["c", "b", "a"]);
  expect(await storage.listRows({ limit: 1, offset: 1 })).toMatchObject({ total: 3, rows: [{ key: "agent:main:b" }] });
  expect([
    await listKeys({ search: "0% B" }),
    await listKeys({ search: "1%a" }),
    await listKeys({ agentId: "x" }),
  ]).toEqual([["b"], [], []]);
  await clock.advance(1000);
  await storage.updateSessionStore("main", (rows) => {
    rows.delete("agent:main:c");
    rows.set("agent:main:a", { ...rows.get("agent:main:a"), label: "first" });
  });
  expect([await listKeys({}), await listKeys({ label: "first" })]).toEqual([["a", "b"], ["a"]]);
  expect(await storage.updateSessionStoreEntry("agent:main:c", (row) => row)).toBeUndefined();
});

test("records are replaced, found by id, and dropped by key", async () => {
  const { storage } = await openFixture();
  const createNotice = (key, id, text) => ({ kind: "notice", key, id, value: { text, source: "test", at: 1 } });
  await storage.records.change({
    put: [createNotice(KEY, "1", "old"), createNotice(KEY, "2", "two"), createNotice("agent:main:x", "1", "x")],
  });
  await storage.records.change({ put: [createNotice(KEY, "1", "new")] });
  expect((await storage.records.list("notice", KEY)).map(({ value }) => value.text).sort()).toEqual(["new", "two"]);
  expect(await storage.records.find("notice", "1")).toHaveLength(2);
  await storage.records.change({ drop: [{ kind: "notice", key: KEY }] });
  expect(await storage.records.list("notice")).toMatchObject([createNotice("agent:main:x", "1", "x")]);
});

test("audience directories are isolated, and an escaping path is rejected", async () => {
  const { storage } = await openFixture();
  const [directoryA, directoryB] = [storage.getDirectory("main", "person:a"), storage.getDirectory("main", "person:b")];
  await directoryA.write("memory/a.md", "one\n");
  await directoryA.append("memory/a.md", "two\n");
  expect([await directoryA.read("memory/a.md"), await directoryA.list("."), await directoryA.list("memory")]).toEqual([
    "one\ntwo\n",
    ["memory/"],
    ["a.md"],
  ]);
  expect(await directoryB.read("memory/a.md")).toBeUndefined();
  await expect(directoryB.read("../x")).rejects.toThrow();
});

test("concurrent job file changes are all applied, and run logs are truncated", async () => {
  const { jobs } = (await openFixture()).storage;
  await Promise.all([..."abcd"].map((letter) => jobs.change((text = "") => text + letter)));
  expect([...(await jobs.read())].sort().join("")).toBe("abcd");
  for (let index = 0; index < 5; index++) await jobs.logRun("j", { runId: `r${index}` }, { maxBytes: 1, keepLines: 2 });
  expect((await jobs.listRuns("j")).at(-1)).toEqual({ runId: "r4" });
  expect((await jobs.listRuns("j")).length).toBeLessThanOrEqual(2);
});

test("spending is summed by period and person", async () => {
  const { storage, reopen } = await openFixture();
  const amount = { calls: 1, inputTokens: 10, outputTokens: 2, costUsd: 0.5, unpricedCalls: 0 };
  for (const [day, person] of [
    ["2027-03-09", "a"],
    ["2027-03-10", "a"],
    ["2027-03-10", "b"],
  ])
    storage.spending.add({ day, agentId: "main", person, purpose: "turn" }, amount);
  const { spending } = (await reopen()).storage;
  expect(await spending.getTotals({ period: "2027-03", agentId: "main" })).toMatchObject([{ calls: 3, costUsd: 1.5 }]);
  expect(await spending.getTotals({ period: "2027-03-10", agentId: "main", person: "a" })).toMatchObject([
    { calls: 1 },
  ]);
});

test("NUL and a lone surrogate round-trip through every store, and do not break search", async () => {
  const { storage, commitBatch, reopen } = await openFixture();
  await storage.acceptInput(KEY, createInput(SPECIAL_TEXT), 9);
  await storage.acceptInput(KEY, createInput("waiting", SPECIAL_TEXT), 9);
  const notice = { kind: "notice", key: KEY, id: SPECIAL_TEXT, value: { text: SPECIAL_TEXT, source: "test", at: 1 } };
  await commitBatch({ start: createFreshStart("s") });
  await commitBatch({
    entries: [createUserEntry("1", `harbour ${SPECIAL_TEXT}`)],
    row: (row) => ({ ...row, label: SPECIAL_TEXT }),
    pins: [{ text: SPECIAL_TEXT }],
    records: { put: [notice] },
    completions: [{ runId: SPECIAL_TEXT, outcome: REPLIED_OUTCOME }],
  });
  const reopenedStorage = (await reopen()).storage;
  expect(await reopenedStorage.readSession(KEY)).toMatchObject({
    row: { label: SPECIAL_TEXT },
    entries: [createUserEntry("1", `harbour ${SPECIAL_TEXT}`)],
  });
  expect(await reopenedStorage.listInbox(KEY)).toEqual([{ input: createInput("waiting", SPECIAL_TEXT) }]);
  expect([await reopenedStorage.getOutcome(KEY, SPECIAL_TEXT), await reopenedStorage.listPins(KEY)]).toEqual([
    REPLIED_OUTCOME,
    [{ text: SPECIAL_TEXT }],
  ]);
  expect((await reopenedStorage.records.list("notice", KEY))[0]?.value).toEqual(notice.value);
  const passage = await reopenedStorage.search.withCorpus({ keys: [KEY] }, 5000, async (corpus) =>
    corpus.readSource((await corpus.matchPhrase(["harbour"], {}))[0]),
  );
  expect(passage?.text).toContain(SPECIAL_TEXT.trim());
});

test.each([
  ["Über", "über", true],
  ["über", "ÜBER", true],
  ["Привет", "пРИВ", true],
  ["Über", "uber", false],
  ["E\u0301cole", "école", true],
  ["École", "e\u0301cole", true],
  ["ＡＢＣ ｶﾞ", "abc ガ", true],
  ["οδοστρωτήρας", "ΟΔΟΣ", true],
  ["x\nz", "nz", false],
  ["x\nz", "\nz", true],
  ["x\\nz", "nz", true],
  ['say "(x)" \\ [z]', '"(X)" \\ [', true],
  ["x\0z", "u0000", false],
  ["x\0z", "\0z", true],
  ["x\0z", "\0q", false],
  [SPECIAL_TEXT, "half \ud83d", true],
])("the label %j with the filter %j matches: %s", async (label, search, isMatch) => {
  const { storage, commitBatch } = await openFixture();
  await commitBatch({ start: createFreshStart("s"), row: (row) => ({ ...row, label }) });
  const { rows, total } = await storage.listRows({ limit: 9, search });
  expect([rows.length, total]).toEqual(isMatch ? [1, 1] : [0, 0]);
  expect((await storage.listRows({ limit: 9, label })).total).toBe(1);
});

function createIncomingSession(key, version, entries) {
  const header = { type: "session", version, id: key.split(":").at(-1), timestamp: "2027-03-10T00:00:00.000Z" };
  const readBody = () => entries.map((entry) => Buffer.from(`${JSON.stringify(entry)}\r\n`));
  const transcripts = [{ header, endedAt: 1000, readBody }];
  return { key, audience: "owner", row: { sessionId: header.id, updatedAt: 1000 }, transcripts, records: [] };
}

/** Returns the source of every passage that contains `terms` as a phrase. */
function findPassages(storage, terms) {
  return storage.search.withCorpus({}, 60_000, async (corpus) =>
    Promise.all((await corpus.matchPhrase(terms, {})).map((id) => corpus.readSource(id))),
  );
}

test.each([undefined, 1, 2, 3, 4])(
  "an imported transcript of format %s is readable and searchable",
  async (version) => {
    const { storage } = await openFixture();
    const entries = [createUserEntry("a", "harbour"), createUserEntry("b", "anchor", { parentId: "a" })];
    await storage.importer.addSessions([createIncomingSession(KEY, version, entries)], () => {});
    const expected = [{ message: { content: "harbour" } }, { message: { content: "anchor" } }];
    expect((await storage.readSession(KEY)).entries).toMatchObject(expected);
    expect(await Array.fromAsync(storage.readEntries(KEY), ({ entry }) => entry)).toMatchObject(expected);
    expect(await findPassages(storage, ["anchor"])).toMatchObject([{ text: "anchor" }]);
  },
);

test("rows with equal times are paged without repeats, and updatedSince takes any number", async () => {
  const { storage } = await openFixture();
  const keys = Array.from({ length: 30 }, (_, index) => `agent:main:s${index + 10}`);
  await storage.importer.addSessions(
    keys.map((key) => createIncomingSession(key, 3, [])),
    () => {},
  );
  const pages = await Promise.all(keys.map((_, offset) => storage.listRows({ limit: 1, offset })));
  expect(pages.map(({ rows }) => rows[0].key).sort()).toEqual(keys);
  const countSince = async (updatedSince) => (await storage.listRows({ limit: 1, updatedSince })).total;
  expect(await Promise.all([-1e30, 1000, 1000.5, 1e30].map(countSince))).toEqual([30, 30, 0, 0]);
});

test("a 12 MB message of combining marks is indexed, and so is the next one", { timeout: 60_000 }, async () => {
  const { storage, commitBatch } = await openFixture();
  await commitBatch({
    start: createFreshStart("s"),
    entries: [createUserEntry("1", `a${"\u0301\u0316".repeat(3e6)} harbour`), createUserEntry("2", "harbour")],
  });
  expect((await findPassages(storage, ["harbour"])).map(({ entryId }) => entryId)).toEqual(["1", "2"]);
});

test("a long message and a long note are each indexed completely and once", async () => {
  const { storage, commitBatch } = await openFixture();
  const text = Array.from({ length: 30_000 }, (_, index) => `tide w${index}`).join(" ");
  await commitBatch({
    start: createFreshStart("s"),
    entries: [createUserEntry("1", "first"), createUserEntry("2", text), createUserEntry("3", "last")],
  });
  await storage.getDirectory("main", "owner").write("MEMORY.md", text);
  const expected = Array.from(tokenizeRanges({ text }), ({ start, end }) => [start, end]);
  const passages = await findPassages(storage, ["tide"]);
  for (const role of ["user", "note"])
    expect(passages.filter((passage) => passage.role === role).map(({ start, end }) => [start, end])).toEqual(expected);
  expect(await findPassages(storage, ["last"])).toHaveLength(1);
});

const ALICE = { key: "agent:main:alice", audience: "person:alice" };
const BOB = { key: "agent:main:bob", audience: "person:bob" };
const listSessionIds = (storage, key = KEY) => Array.fromAsync(storage.listSessions(key), ({ sessionId }) => sessionId);
const importSessions = (storage, ...sessions) => storage.importer.addSessions(sessions, () => {});

function createIncomingTranscript(id, endedAt, isDeleted = false) {
  const [transcript] = createIncomingSession(id, 3, [createUserEntry(`${id}-${endedAt}`)]).transcripts;
  return { ...transcript, endedAt, isDeleted };
}

async function listOrphans(storage) {
  return (await storage.retention.listInventory("main")).orphans.toSorted((a, b) => a.time - b.time);
}

async function removeSession(storage, key) {
  const claim = await storage.acquireClaim(key);
  await claim.load();
  return claim.remove({ archive: true }).finally(() => claim.release());
}

describe("import", () => {
  test("an agent can be archived although two of its keys imported the same session id", async () => {
    const { storage } = await openFixture();
    const transcripts = [createIncomingTranscript("current", 0), createIncomingTranscript("shared", 1000)];
    await importSessions(
      storage,
      { ...createIncomingSession(KEY, 3, []), transcripts },
      { ...createIncomingSession(BOB.key, 3, []), transcripts: [createIncomingTranscript("shared", 0)] },
    );
    await storage.archiveAgent("main");
    expect(await storage.listRows({ limit: 10 })).toMatchObject({ total: 0 });
  });

  test("stores archives as earlier sessions, and deleted ones outside the history and the index", async () => {
    const { storage } = await openFixture();
    const transcripts = [
      createIncomingTranscript("current", 0),
      createIncomingTranscript("newer", 3000),
      createIncomingTranscript("removed", 2000, true),
      createIncomingTranscript("../older", 1000.5),
    ];
    await importSessions(storage, { ...createIncomingSession(KEY, 3, []), transcripts });
    expect(await listSessionIds(storage)).toEqual(["current", "newer", "../older"]);
    expect(await storage.getRow(KEY)).toMatchObject({
      updatedAt: 1000,
      earlierSessionFile: "newer.jsonl.reset.1970-01-01T00-00-03.000Z",
    });
    expect(await listOrphans(storage)).toMatchObject([
      { name: ".._older.jsonl.reset.1970-01-01T00-00-01.000Z", kind: "reset", time: 1000, key: KEY },
      { name: "removed.jsonl.deleted.1970-01-01T00-00-02.000Z", kind: "deleted", time: 2000 },
      { kind: "reset", time: 3000, key: KEY },
    ]);
    expect(await findPassages(storage, ["newer"])).toHaveLength(1);
    expect(await findPassages(storage, ["removed"])).toEqual([]);
  });

  test("replaces no session and no file", async () => {
    const { storage } = await openFixture();
    const createSession = (id) => createIncomingSession(KEY, 3, [createUserEntry(id)]);
    await importSessions(storage, createSession("first"), createSession("second"));
    await importSessions(storage, createSession("third"));
    expect(await collectEntryIds(storage.readEntries(KEY))).toEqual(["first"]);
    expect(await listOrphans(storage)).toEqual([]);
    for (const text of ["first", "second"])
      await storage.importer.addFile("main", "notes/a.txt", { bytes: Buffer.from(text), isExecutable: false });
    expect(String(await storage.importer.readFile("main", "notes/a.txt"))).toBe("first");
  });

  test("stores transcripts with the same session id separately, also after deletion", async () => {
    const { storage } = await openFixture();
    const transcripts = [0, 2000, 1000].map((endedAt) => createIncomingTranscript("main", endedAt));
    await importSessions(
      storage,
      { ...createIncomingSession(KEY, 3, []), transcripts },
      createIncomingSession("agent:main:x:main", 3, [createUserEntry("other")]),
    );
    expect(await collectEntryIds(storage.readEntries(KEY))).toEqual(["main-0"]);
    expect(await collectEntryIds(storage.readEntries("agent:main:x:main"))).toEqual(["other"]);
    expect(await removeSession(storage, KEY)).toHaveLength(3);
    expect((await listOrphans(storage)).map(({ kind }) => kind)).toEqual(["deleted", "deleted", "deleted"]);
  });
});

test("a session started without loading the previous one still links to the key's archives", async () => {
  const { storage, commitBatch } = await openFixture();
  await commitBatch({ start: createFreshStart("a") });
  const { row } = await commitBatch({ start: createFreshStart("b") });
  const claim = await storage.acquireClaim(KEY);
  const { header } = await claim.commit({ start: createFreshStart("c") }).finally(() => claim.release());
  expect(row.earlierSessionFile).toBe("a.jsonl.reset.2027-03-10T00-00-00.000Z");
  expect(header.tidemark.earlier).toEqual([row.earlierSessionFile]);
});

describe("cleanup", () => {
  const hooks = { isBusy: () => false, onRemoved() {}, signal: new AbortController().signal };

  test("deletes an archive from the history and the index", async () => {
    const { storage, commitBatch, clock } = await openFixture();
    await commitBatch({ start: createFreshStart("a"), entries: [createUserEntry("1", "harbour")] });
    await clock.advance(1000);
    await commitBatch({ start: createFreshStart("b"), entries: [createUserEntry("2", "harbour")] });
    expect(await findPassages(storage, ["harbour"])).toHaveLength(2);
    const inventory = await storage.retention.listInventory("main");
    const name = "a.jsonl.reset.2027-03-10T00-00-01.000Z";
    expect(inventory).toMatchObject({
      sessions: [{ key: KEY, files: [{ name: "b.jsonl", kind: "transcript" }] }],
      orphans: [{ name, kind: "reset", time: clock.now(), key: KEY }],
    });
    const removedNames = [];
    await storage.retention.remove(
      inventory,
      { sessions: [], files: inventory.orphans },
      { ...hooks, onRemoved: (name) => removedNames.push(name) },
    );
    expect(removedNames).toEqual([name]);
    expect(await listSessionIds(storage)).toEqual(["b"]);
    expect(await findPassages(storage, ["harbour"])).toMatchObject([{ entryId: "2" }]);
  });

  test("keeps a session that is busy, has pending input or changed after the inventory", async () => {
    const { storage, commitBatch, clock } = await openFixture();
    const toKey = (name) => `agent:main:${name}`;
    for (const name of ["busy", "changed", "idle", "pending"])
      await commitBatch({ start: createFreshStart(name), pins: [{ text: name }] }, toKey(name));
    const inventory = await storage.retention.listInventory("main");
    await clock.advance(1000);
    await storage.updateSessionStoreEntry(toKey("changed"), (row) => ({ ...row, label: "new" }));
    await storage.acceptInput(toKey("pending"), createInput("a"), 9);
    const sessions = inventory.sessions.map((session) => ({
      session,
      keepsPins: false,
      archives: session.files,
      deletes: [],
    }));
    await storage.retention.remove(
      inventory,
      { sessions, files: [] },
      { ...hooks, isBusy: (key) => key === toKey("busy") },
    );
    const { rows } = await storage.listRows({ limit: 9 });
    expect(rows.map(({ key }) => key).sort()).toEqual(["busy", "changed", "pending"].map(toKey));
    expect([await storage.listPins(toKey("idle")), await storage.listPins(toKey("busy"))]).toEqual([
      [],
      [{ text: "busy" }],
    ]);
    expect(await listOrphans(storage)).toMatchObject([
      { name: "idle.jsonl.deleted.2027-03-10T00-00-01.000Z", kind: "deleted" },
    ]);
  });
});

describe("user data", () => {
  const aliceSelector = {
    includes: (audience) => audience === ALICE.audience,
    knownAudiences: [],
    resolveAudience: (key) => [ALICE, BOB].find((person) => person.key === key)?.audience ?? "owner",
  };

  async function openWithTwoPeople() {
    const fixture = await openFixture();
    for (const { key, audience } of [ALICE, BOB]) {
      const name = audience.split(":")[1];
      const notice = { kind: "notice", key, id: "1", value: { text: name, source: "test", at: 1 } };
      await fixture.commitBatch(
        { start: createFreshStart(`${name}1`, audience), entries: [createUserEntry("1", `harbour ${name}`)] },
        key,
      );
      await fixture.commitBatch(
        { start: createFreshStart(`${name}2`, audience), pins: [{ text: name }], records: { put: [notice] } },
        key,
      );
      await fixture.storage.acceptInput(key, createInput(name), 9);
      await fixture.storage.getDirectory("main", audience).write("MEMORY.md", name);
    }
    return fixture;
  }

  test("a search matches only passages of its audience or its keys", async () => {
    const { storage } = await openWithTwoPeople();
    const findTexts = (scope) =>
      storage.search.withCorpus(scope, 60_000, async (corpus) =>
        Array.fromAsync(
          await corpus.matchPhrase(["harb"], { isPrefix: true }),
          async (id) => (await corpus.readSource(id)).text,
        ),
      );
    expect((await findTexts({})).sort()).toEqual(["harbour alice", "harbour bob"]);
    expect(await findTexts({ audience: ALICE.audience })).toEqual(["harbour alice"]);
    expect(await findTexts({ keys: [BOB.key] })).toEqual(["harbour bob"]);
    expect(await findTexts({ audience: ALICE.audience, keys: [BOB.key] })).toEqual([]);
  });

  test("an export has all of one person's data, and erasure removes exactly that", async () => {
    const { storage } = await openWithTwoPeople();
    expect(await findPassages(storage, ["harbour"])).toHaveLength(2);
    const { sessions, transcripts, files } = await storage.collectUserData(aliceSelector);
    expect(sessions).toMatchObject([
      {
        key: ALICE.key,
        row: { sessionId: "alice2" },
        pins: [{ text: "alice" }],
        waiting: [createInput("alice")],
        records: [{ value: { text: "alice" } }],
      },
    ]);
    expect(transcripts.map(({ name }) => name).sort()).toEqual([
      "alice1.jsonl.reset.2027-03-10T00-00-00.000Z",
      "alice2.jsonl",
    ]);
    expect(await Array.fromAsync(files, async ({ name, read }) => [name, await read()])).toEqual([
      ["MEMORY.md", "alice"],
    ]);

    await storage.eraseUserData(aliceSelector);
    expect(await storage.collectUserData({ ...aliceSelector, knownAudiences: [ALICE.audience] })).toEqual({
      sessions: [],
      transcripts: [],
      files: [],
    });
    expect(await findPassages(storage, ["harbour"])).toMatchObject([{ text: "harbour bob" }]);
    expect(await listSessionIds(storage, BOB.key)).toEqual(["bob2", "bob1"]);
    expect(await storage.listPendingKeys()).toEqual([BOB.key]);
    expect(await storage.getDirectory("main", BOB.audience).read("MEMORY.md")).toBe("bob");
  });

  test("erasure finds a deleted session by its header, and a key that it removes starts without history", async () => {
    const { storage, commitBatch } = await openFixture();
    await commitBatch({ start: createFreshStart("deleted", ALICE.audience) }, "agent:main:other");
    await removeSession(storage, "agent:main:other");
    await commitBatch({ start: createFreshStart("alice", ALICE.audience) });
    await commitBatch({ start: createFreshStart("owner") });
    await storage.eraseUserData(aliceSelector);
    expect(await listOrphans(storage)).toMatchObject([{ name: "owner.jsonl" }]);
    await commitBatch({ start: createFreshStart("next") });
    expect(await listSessionIds(storage)).toEqual(["next"]);
  });
});

test("no other process can write a session until its claim is released", async () => {
  const { storage, commitBatch, dir: directory, clock } = await openFixture();
  await commitBatch({ start: createFreshStart("s") });
  const writers = [storage];
  if (createStorageConfig(directory).storage) writers.push((await openFixture(directory, clock)).storage);
  // A state directory has one owner, whose lock covers every key.
  else await expect(openFixture(directory, clock)).rejects.toMatchObject({ code: "state_in_use" });
  // Each id depends on what was loaded, so overlapping claims would produce a duplicate.
  const appendEntries = async (writer) => {
    for (let count = 0; count < 10; count++) {
      const claim = await writer.acquireClaim(KEY);
      const { entries } = await claim.load();
      await claim.commit({ entries: [createUserEntry(String(entries.length))] }).finally(() => claim.release());
    }
  };
  await Promise.all(writers.map(appendEntries));
  const expected = Array.from({ length: 10 * writers.length }, (_, index) => String(index));
  expect(await collectEntryIds(storage.readEntries(KEY))).toEqual(expected);
});
