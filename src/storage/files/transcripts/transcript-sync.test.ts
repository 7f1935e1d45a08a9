import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test, vi } from "vitest";
import { createTempDirectory } from "../../../../test/support/scratch.ts";
import { Transcripts } from "./transcripts.ts";
import { LockPayload } from "./write-lock.ts";

const diskFault = vi.hoisted(() => ({ failedSyncs: 0, failedWrites: 0, rewrittenText: "" }));

vi.mock("node:fs", async (importOriginal) => {
  const fs = await importOriginal<typeof import("node:fs")>();
  return {
    ...fs,
    fdatasync: (_fd, callback) => callback(diskFault.failedSyncs-- > 0 ? new Error("EIO: i/o error") : null),
    writeSync(fd, bytes, offset, length, position) {
      if (diskFault.failedWrites-- > 0) throw new Error("ENOSPC: no space left on device");
      diskFault.rewrittenText += bytes.subarray(offset, offset + length);
      return fs.writeSync(fd, bytes, offset, length, position);
    },
  };
});

const createEntries = (id) => [{ type: "custom", customType: "note", id, timestamp: "" }];

/** Creates a transcript with a synced line, an unsynced line, and a line whose sync failed. */
async function createFailedSync(failedWrites) {
  const directory = createTempDirectory();
  const path = join(directory, "s.jsonl");
  const payload = new LockPayload(join(directory, "write-lock.json"));
  const transcripts = new Transcripts({ limits: { acquireTimeoutMs: 1000 }, payload });
  await transcripts.create(path, { type: "session", id: "s", version: 3 }, []);
  const { bytes } = await transcripts.append(path, createEntries("a"), { sync: true });
  await transcripts.append(path, createEntries("b"), { sync: false });
  Object.assign(diskFault, { failedSyncs: 1, failedWrites, rewrittenText: "" });
  await expect(transcripts.append(path, createEntries("c"), { sync: true })).rejects.toThrow("EIO");
  return { path, transcripts, readUnsyncedText: () => readFileSync(path, "utf8").slice(bytes) };
}

test("the lines of a failed sync are immediately rewritten in place", async () => {
  const { path, transcripts, readUnsyncedText } = await createFailedSync(0);
  expect(diskFault.rewrittenText).toBe(readUnsyncedText());
  expect((await transcripts.open(path)).entries.map(({ id }) => id)).toEqual(["a", "b", "c"]);
});

test.each([
  ["sync", (transcripts, path) => transcripts.sync(path)],
  ["append", (transcripts, path) => transcripts.append(path, createEntries("d"), { sync: true })],
])("no later %s succeeds until the lines of a failed sync are rewritten", async (_, retry) => {
  const { path, transcripts, readUnsyncedText } = await createFailedSync(3);
  await expect(retry(transcripts, path)).rejects.toThrow("ENOSPC");
  await retry(transcripts, path);
  expect(diskFault.rewrittenText).toBe(readUnsyncedText());
});
