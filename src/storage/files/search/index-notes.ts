import { existsSync, lstatSync, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { parseAgentId } from "../../key.ts";
import { getFileSignature } from "../../shared/file-signature.ts";
import { splitNoteLines } from "../../shared/passages.ts";
import { MAX_FILE_BYTES } from "../../shared/text-file-cache.ts";
import type { FileRecord, IndexWriter } from "./index-writer.ts";
import type { IndexJob } from "./jobs.ts";

/** Indexes `MEMORY.md` and `memory/*.md` line by line. A changed file is fully reindexed. */
export function indexNotes(index: IndexWriter, { key, audience, root }: Extract<IndexJob, { type: "notes" }>): void {
  const dailyNames = existsSync(join(root, "memory/"))
    ? readdirSync(join(root, "memory")).filter((name) => name.endsWith(".md"))
    : [];
  const statsByName = new Map(
    ["MEMORY.md", ...dailyNames.map((name) => `memory/${name}`)].flatMap((name) => {
      const stats = lstatSync(join(root, name), { throwIfNoEntry: false });
      return stats?.isFile() && stats.size <= MAX_FILE_BYTES ? [[name, stats] as const] : [];
    }),
  );
  const sql =
    "SELECT files.* FROM streams JOIN files ON stream = streams.id WHERE audience = ? AND agent_id = ? AND is_notes";
  for (const indexedFile of index.all<FileRecord>(sql, audience, parseAgentId(key))) {
    if (indexedFile.signature === getFileSignature(statsByName.get(indexedFile.stem)))
      statsByName.delete(indexedFile.stem);
    else index.removeFile(indexedFile);
  }
  for (const [name, stats] of statsByName) {
    const text = new TextDecoder().decode(readFileSync(join(root, name)));
    const file = index.addFile(index.getOrCreateStream(key, audience, true), name, name, "");
    const { add, finish } = index.createAppender(file);
    const location = { entryId: name, offset: 0, bytes: 0, position: 0 };
    for (const [searchableText, start, end] of splitNoteLines(name, text, stats.mtimeMs))
      add(searchableText, location, start, end);
    finish();
    index.run("UPDATE files SET signature = ? WHERE id = ?", getFileSignature(stats), file.id);
  }
}
