import { readFileSync, renameSync } from "node:fs";
import { open } from "node:fs/promises";
import { expect, onTestFinished, test, vi } from "vitest";
import { createHarness, MAIN_KEY, NOON, repeatWord, SESSIONS_DIRECTORY } from "../../../test/support/harness.ts";
import { toJsonl } from "../../../test/support/jsonl.ts";
import { sum } from "../../platform/record.ts";

vi.mock("node:fs", async (importOriginal) => {
  const fs = await importOriginal();
  return { ...fs, renameSync: vi.fn(fs.renameSync) };
});

const readStore = (harness) => JSON.parse(readFileSync(harness.storePath, "utf8"));

test("a rename that fails with EPERM is retried", async () => {
  const harness = await createHarness();
  await harness.sendAndWait("one");
  const throwPermissionError = () => {
    throw Object.assign(new Error("operation not permitted"), { code: "EPERM" });
  };
  renameSync.mockImplementationOnce(throwPermissionError).mockImplementationOnce(throwPermissionError);
  await harness.engine.sessions.patch(MAIN_KEY, { label: "Boat" });
  await harness.engine.close();
  expect(renameSync.mock.results.filter(({ type }) => type === "throw")).toHaveLength(2);
  expect([readStore(harness)[MAIN_KEY].label, harness.logs]).toEqual(["Boat", []]);
});

test("row changes are batched into few writes of sessions.json, and reads cause none", async () => {
  const countStoreWrites = () =>
    renameSync.mock.calls.filter(([, targetPath]) => targetPath === harness.storePath).length;
  let harness = await createHarness();
  await harness.sendAndWait("one");
  await Promise.all(
    Array.from({ length: 200 }, (_, index) => harness.engine.sessions.patch(MAIN_KEY, { label: String(index) })),
  );
  harness = await harness.restart();
  const writeCount = countStoreWrites();
  expect(writeCount).toBeGreaterThan(0);
  expect(writeCount).toBeLessThan(20);
  await harness.engine.sessions.list({ limit: 10 });
  await harness.readHistory();
  await harness.engine.close();
  expect(countStoreWrites()).toBe(writeCount);
});

test("row size is independent of the size of the prompt, the message and the reply", async () => {
  const largeText = repeatWord(10_000);
  const harness = await createHarness({ script: () => largeText, files: { "workspace/AGENTS.md": largeText } });
  await harness.sendAndWait(largeText);
  await harness.engine.close();
  expect(JSON.stringify(readStore(harness)[MAIN_KEY]).length).toBeLessThan(1500);
});

test("listing sessions reads no transcript, and a turn or history page reads only its tail", async () => {
  const timestamp = new Date(NOON).toISOString();
  const createUserEntry = (content) => ({ type: "message", message: { role: "user", content, timestamp: NOON } });
  const entries = [
    createUserEntry("x".repeat(9_000_000)),
    ...Array(5000).fill(createUserEntry("old")),
    { type: "compaction", summary: "So far.", firstKeptEntryId: "e5000", tokensBefore: 1 },
  ].map((entry, index) => ({ id: `e${index}`, parentId: index ? `e${index - 1}` : null, timestamp, ...entry }));
  const harness = await createHarness({
    files: {
      [`${SESSIONS_DIRECTORY}/s.jsonl`]: toJsonl([{ type: "session", version: 3, id: "s", timestamp }, ...entries]),
      [`${SESSIONS_DIRECTORY}/sessions.json`]: JSON.stringify({ [MAIN_KEY]: { sessionId: "s", updatedAt: NOON } }),
    },
  });
  const handle = await open(harness.storePath);
  await handle.close();
  const readSpy = vi.spyOn(Object.getPrototypeOf(handle), "read");
  onTestFinished(() => readSpy.mockRestore());
  const countBytesRead = () => sum(readSpy.mock.settledResults, ({ value }) => value.bytesRead);
  expect([(await harness.engine.sessions.list({ limit: 10 })).total, countBytesRead()]).toEqual([1, 0]);
  expect((await harness.engine.chat.getHistory(MAIN_KEY, { limit: 50 })).items).toHaveLength(50);
  expect(await harness.sendAndWait("new")).toMatchObject({ text: "re: new" });
  expect(countBytesRead()).toBeGreaterThan(0);
  expect(countBytesRead()).toBeLessThan(1_000_000);
});
