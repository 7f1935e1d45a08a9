import { fstatSync } from "node:fs";
import { join } from "node:path";
import { expect, test, vi } from "vitest";
import { createTempDirectory } from "../../../../test/support/scratch.ts";
import { Journal } from "./journal.ts";

/** As on Linux, a failed sync discards its dirty pages until they are rewritten. */
const diskFault = vi.hoisted(() => ({ remainingFailures: 0, droppedBytes: 0 }));

vi.mock("node:fs", async (importOriginal) => {
  const fs = await importOriginal<typeof import("node:fs")>();
  return {
    ...fs,
    fdatasync(fd, callback) {
      if (diskFault.remainingFailures-- <= 0) return fs.fdatasync(fd, callback);
      diskFault.droppedBytes = fstatSync(fd).size;
      callback(new Error("EIO: i/o error"));
    },
    writeSync(...args: Parameters<typeof fs.writeSync>) {
      const bytesWritten = fs.writeSync(...args);
      diskFault.droppedBytes -= bytesWritten;
      return bytesWritten;
    },
  };
});

test.each(["as opened", "after a repair"])(
  "a write whose sync fails resolves only once it is durable, %s",
  async (journalState) => {
    const path = join(createTempDirectory(), "journal.sqlite");
    const journal = new Journal(path, { readOnly: false });
    if (journalState === "after a repair") await journal.replace(async () => {});
    diskFault.remainingFailures = 1;
    await journal.write(() => journal.run("INSERT INTO pins VALUES ('a', '[]')"));
    expect(diskFault).toEqual({ remainingFailures: -1, droppedBytes: 0 });
    expect(journal.all("SELECT key FROM pins")).toEqual([{ key: "a" }]);
    await journal.close();
  },
);
