import {
  closeSync,
  openSync,
  readdirSync,
  readFileSync,
  rmSync,
  truncateSync,
  writeFileSync,
  writeSync,
} from "node:fs";
import { join } from "node:path";
import { DatabaseSync } from "node:sqlite";
import { expect, test, vi } from "vitest";
import { createHarness, getLastText, hangForever, MAIN_KEY } from "../../../../test/support/harness.ts";
import { findFilesContaining } from "../../../../test/support/scratch.ts";

const PENDING_KEY = "agent:main:waiting";
const PAGE_BYTES = 4096;

/** Creates a closed state directory with a pin, a label, an answered message and a pending one. */
async function createStoppedState() {
  const harness = await createHarness({
    script: (request) => (getLastText(request) === "wait" ? hangForever() : "ok"),
  });
  await harness.sendAndWait("/pin Never on Fridays.");
  await harness.sendAndWait("hello");
  await harness.storage.updateSessionStoreEntry(MAIN_KEY, (row) => ({ ...row, label: "Kept" }));
  const receipt = await harness.send("wait", PENDING_KEY);
  await vi.waitFor(() => expect(harness.model.requests).toHaveLength(2));
  await harness.engine.close();
  // The index is created in the background and may not exist yet.
  writeFileSync(join(harness.dir, "search.sqlite"), "", { flag: "a" });
  return { harness, receipt, path: join(harness.dir, "journal.sqlite") };
}

function executeSql(path, sql) {
  const database = new DatabaseSync(path);
  const rows = database.prepare(sql).all();
  database.close();
  return rows;
}

function corruptRootPage(path, table) {
  const [{ rootpage }] = executeSql(path, `SELECT rootpage FROM sqlite_schema WHERE name = '${table}'`);
  const fd = openSync(path, "r+");
  writeSync(fd, Buffer.alloc(PAGE_BYTES, 0xa5), 0, PAGE_BYTES, (rootpage - 1) * PAGE_BYTES);
  closeSync(fd);
}

const getRepairReports = (harness) => harness.logs.filter((line) => line.includes("The new journal has"));

test.each([
  ["overwritten", (path) => writeFileSync(path, "x".repeat(10_000))],
  ["truncated", (path) => truncateSync(path, PAGE_BYTES + 100)],
  ["emptied", (path) => truncateSync(path, 0)],
  ["deleted", rmSync],
])(
  "with the journal %s, startup rebuilds it from the other files and reports possible losses",
  async (corruptionKind, corruptJournal) => {
    let { harness, path } = await createStoppedState();
    corruptJournal(path);
    const bytes = corruptionKind !== "deleted" && readFileSync(path);
    harness = await harness.restart();
    expect(getRepairReports(harness)).toEqual([
      expect.stringMatching(/may have been lost: messages.* 1 sessions end in a message/),
    ]);
    if (bytes) expect(readFileSync(/quarantined as (\S+)\./.exec(getRepairReports(harness)[0])[1])).toEqual(bytes);
    expect(await harness.getRow()).toMatchObject({ label: "Kept" });
    expect(await harness.storage.listPins(MAIN_KEY)).toEqual([{ text: "Never on Fridays." }]);
    await harness.sendAndWait("again");
    expect(await harness.readHistory()).toEqual(["user: hello", "assistant: ok", "user: again", "assistant: ok"]);
    expect(getRepairReports(await harness.restart())).toEqual([]);
  },
);

test.each(["rows", "pins", "records", "stores", "waiting_inputs", "sqlite_autoindex_inputs_1"])(
  "a corrupt page of %s is repaired on first access without losing a message",
  async (table) => {
    let { harness, path, receipt } = await createStoppedState();
    corruptRootPage(path, table);
    harness = await harness.restart({ script: () => "ok" });
    expect(await harness.engine.chat.waitForOutcome(receipt)).toMatchObject({ kind: "replied" });
    expect(await harness.sendAndWait("again")).toMatchObject({ kind: "replied" });
    expect(getRepairReports(harness)).toHaveLength(1);
    expect(await harness.getRow()).toMatchObject({ label: "Kept" });
    expect(await harness.storage.listPins(MAIN_KEY)).toEqual([{ text: "Never on Fridays." }]);
    expect(await harness.readHistory(PENDING_KEY)).toEqual(["user: wait", "assistant: ok"]);
  },
);

test("invalid JSON in a column triggers a repair", async () => {
  let { harness, path } = await createStoppedState();
  executeSql(path, "UPDATE pins SET pins = '[{\"te'");
  harness = await harness.restart();
  expect(await harness.sendAndWait("/pins")).toMatchObject({ text: "1. Never on Fridays." });
});

test("a repair recovers a reset and a new session that are missing from sessions.json", async () => {
  let { harness, path } = await createStoppedState();
  const staleStore = readFileSync(harness.storePath);
  harness = await harness.restart();
  await harness.sendAndWait("/new");
  await harness.sendAndWait("first", "agent:main:late");
  const { sessionId } = await harness.getRow();
  await harness.engine.close();
  writeFileSync(harness.storePath, staleStore);
  writeFileSync(path, "x".repeat(10_000));
  harness = await harness.restart();
  expect(await harness.getRow()).toMatchObject({ sessionId, label: "Kept" });
  expect(await harness.storage.listPins(MAIN_KEY)).toHaveLength(1);
  expect(await harness.readHistory("agent:main:late")).toHaveLength(2);
});

test("rows after a corrupt page are salvaged, and erasure deletes the quarantined journal", async () => {
  let harness = await createHarness();
  const keys = Array.from({ length: 60 }, (_, index) => `agent:main:k${index}`);
  const createInput = (text) => ({ runId: "r", receivedAt: 0, text, sender: { isOwner: true }, queueMode: "followup" });
  await Promise.all(
    keys.map((key) => harness.storage.acceptInput(key, createInput(`<${key}> ${"secret ".repeat(100)}`), 9)),
  );
  await harness.engine.close();
  const path = join(harness.dir, "journal.sqlite");
  const bytes = readFileSync(path);
  const pageOffset = Math.floor(bytes.indexOf("<agent:main:k30>") / PAGE_BYTES) * PAGE_BYTES;
  writeFileSync(path, bytes.fill(0, pageOffset, pageOffset + PAGE_BYTES));
  harness = await harness.restart({ config: { agents: { list: [{ id: "other" }] } } });
  await harness.storage.listInbox(keys[30]);
  const salvagedKeys = await harness.storage.listPendingKeys();
  expect(salvagedKeys.length).toBeGreaterThan(52);
  expect(salvagedKeys).toContain(keys[59]);
  await harness.storage.eraseUserData({ includes: () => true, knownAudiences: [], resolveAudience: () => "person:x" });
  expect(findFilesContaining(harness.dir, "secret")).toEqual([]);
  expect(readdirSync(harness.dir).filter((name) => /damaged|repair|ready|new/.test(name))).toEqual([]);
});

test("corruption detected during a turn fails neither that turn nor the next", async () => {
  const reply = Promise.withResolvers();
  const harness = await createHarness({ script: () => reply.promise });
  const receipts = [await harness.send("a"), await harness.send("b")];
  await vi.waitFor(() => expect(harness.model.requests).toHaveLength(1));
  executeSql(join(harness.dir, "journal.sqlite"), "UPDATE rows SET row = '{\"sess'");
  reply.resolve("ok");
  for (const receipt of receipts)
    expect(await harness.engine.chat.waitForOutcome(receipt)).toMatchObject({ kind: "replied" });
  expect(await harness.readHistory()).toEqual(["user: a", "assistant: ok", "user: b", "assistant: ok"]);
  expect(getRepairReports(harness)).toHaveLength(1);
});
