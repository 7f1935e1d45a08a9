import { readFileSync } from "node:fs";
import { join } from "node:path";
import { DatabaseSync } from "node:sqlite";
import { expect, onTestFinished, test } from "vitest";
import { createTempDirectory } from "../../../../test/support/scratch.ts";
import { IndexFile } from "./index-file.ts";
import { IndexWriter } from "./index-writer.ts";

function createIndex() {
  const path = join(createTempDirectory(), "search.sqlite");
  new IndexFile(path).database.close();
  const index = new IndexWriter(new DatabaseSync(path));
  index.database.exec("PRAGMA synchronous = OFF; PRAGMA secure_delete = ON");
  onTestFinished(() => index.database.close());
  return { index, countOccurrences: (text) => readFileSync(path, "latin1").split(text).length - 1 };
}

test("a purge during an incremental merge leaves no deleted term", () => {
  const { index, countOccurrences } = createIndex();
  const stream = index.getOrCreateStream("agent:main:gone", "owner", false);
  for (const [fileIndex, text] of ["1zq9secret", "one", "two", "three"].entries()) {
    const { add, finish } = index.createAppender(index.addFile(fileIndex ? stream + 1 : stream, text, text, text));
    const fillerText = Array.from({ length: 3000 }, (_, wordIndex) => `w${wordIndex}x${fileIndex}`).join(" ");
    index.run("BEGIN");
    add(
      { role: "user", time: 1, text: fileIndex ? fillerText : text },
      { entryId: "e", offset: 0, bytes: 0, position: 0 },
    );
    finish();
    index.run("COMMIT");
    if (fileIndex === 0) index.getOrCreateStream("agent:main:kept", "owner", false);
  }
  // Merges one page, as FTS5 does automatically during writes.
  index.run("INSERT INTO terms (terms, rank) VALUES ('merge', 1)");
  index.removeStream(stream);
  index.purgeDeletedTerms({ isSecureErase: false });
  expect(countOccurrences("zq9secret")).toBe(0);
  expect(index.all("SELECT rowid FROM terms('w7x2')")).not.toEqual([]);
});

test("erasing leaves no copy of a key whose row has moved between pages", () => {
  const { index, countOccurrences } = createIndex();
  let seed = 1;
  const keys = Array.from({ length: 1200 }, () => {
    seed = (seed * 48_271) % 2_147_483_647;
    return `agent:main:direct:${seed}:`;
  });
  index.run("BEGIN");
  const streams = keys.map((key) => index.getOrCreateStream(key, "owner", false));
  index.run("COMMIT");
  // A page split leaves a stale copy of this key's row.
  const movedIndex = 1027;
  index.removeStream(streams[movedIndex]);
  index.purgeDeletedTerms({ isSecureErase: true });
  expect([countOccurrences(keys[movedIndex]), countOccurrences(keys[0])]).toEqual([0, 2]);
});
