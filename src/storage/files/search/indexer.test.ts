import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { createTempDirectory } from "../../../../test/support/scratch.ts";
import { SQLITE_CANTOPEN } from "../sqlite/result-codes.ts";
import { IndexFile } from "./index-file.ts";
import { Indexer } from "./indexer.ts";

test("concurrent jobs for a key's old and new transcript leave the new one indexed", async () => {
  const directory = createTempDirectory();
  // Listing this many transcripts fills a transaction, so the two requests interleave.
  for (let index = 0; index <= 200; index++) {
    const header = { type: "session", version: 3, id: `s${index}`, tidemark: { earlier: [`s${index - 1}.jsonl`] } };
    writeFileSync(join(directory, `s${index}.jsonl`), `${JSON.stringify(header)}\n`);
  }
  const { database } = new IndexFile(join(directory, "search.sqlite"));
  const indexer = new Indexer(join(directory, "search.sqlite"));
  onTestFinished(() => indexer.stop().then(() => database.close()));
  const createJob = (name) => ({
    type: "key",
    key: "k",
    path: join(directory, name),
    version: name,
    audience: "owner",
  });
  await Promise.all([indexer.run([createJob("s199.jsonl")], true), indexer.run([createJob("s200.jsonl")], true)]);
  expect(database.prepare("SELECT head, version FROM keys").all()).toEqual([
    { head: "s200.jsonl", version: "s200.jsonl" },
  ]);
});

test("a failure in the indexing thread retains its SQLite result code", async () => {
  const indexer = new Indexer(join(createTempDirectory(), "missing", "search.sqlite"));
  expect((await indexer.run([], true)).error).toMatchObject({ code: "index_failed", errcode: SQLITE_CANTOPEN });
});
