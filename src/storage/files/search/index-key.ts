import { toSearchableText } from "../../../transcript/searchable.ts";
import { getTranscriptStem } from "../../shared/file-names.ts";
import { readEntries } from "../../shared/read-entries.ts";
import { statIfExists } from "../disk.ts";
import { listLineageFiles } from "../transcripts/lineage.ts";
import { readLinesForward } from "../transcripts/lines.ts";
import { readHeader } from "../transcripts/read-header.ts";
import type { FileRecord, IndexWriter } from "./index-writer.ts";
import type { IndexJob } from "./jobs.ts";

export type KeyJob = Extract<IndexJob, { type: "key" }>;

/** Bytes read from a transcript before another job may run. */
const MAX_SLICE_BYTES = 256 * 1024;

const SELECT_KEY_FILES_SQL =
  "SELECT files.* FROM streams JOIN files ON stream = streams.id WHERE key = ? AND NOT is_notes";

/** Indexes the next slice of a key and returns whether the key is complete. All progress is stored in the index. */
export async function indexKey(index: IndexWriter, job: KeyJob): Promise<boolean> {
  const { key, path, version } = job;
  const head = getTranscriptStem(path);
  const files = index.all<FileRecord>(
    `${SELECT_KEY_FILES_SQL} AND (signature IS NULL OR stem = ?) ORDER BY files.id`,
    key,
    head,
  );
  const currentFile = files.find(({ stem }) => stem === head);
  const isHeadRegistered = index.get<{ head: string }>("SELECT head FROM keys WHERE key = ?", key)?.head === head;
  const size = statIfExists(path)?.size;
  if (
    !isHeadRegistered ||
    currentFile?.path !== (size === undefined ? undefined : path) ||
    (size ?? 0) < (currentFile?.offset ?? 0)
  ) {
    await registerFiles(index, job);
    return false;
  }
  const nextFile =
    files.find((file) => file.signature === null) ??
    (currentFile?.signature === String(size) ? undefined : currentFile);
  if (nextFile) await indexFileSlice(index, nextFile);
  else index.run("UPDATE keys SET version = ? WHERE key = ?", version, key);
  return nextFile === undefined;
}

export function removeKey(index: IndexWriter, key: string): void {
  for (const { id } of index.all<{ id: number }>("SELECT id FROM streams WHERE key = ? AND NOT is_notes", key))
    index.removeStream(id);
  index.run("DELETE FROM keys WHERE key = ?", key);
}

/** Updates the list of a key's files after a reset, a rotation or a move. */
async function registerFiles(index: IndexWriter, { key, path, audience }: KeyJob): Promise<void> {
  const filesByStem = new Map(
    (await listLineageFiles(path, readHeader)).reverse().map((file) => [getTranscriptStem(file.path), file]),
  );
  for (const indexedFile of index.all<FileRecord>(SELECT_KEY_FILES_SQL, key)) {
    const file = filesByStem.get(indexedFile.stem);
    if (file && (statIfExists(file.path)?.size ?? 0) >= indexedFile.offset) {
      // The file may have grown just before it was archived.
      if (file.path !== indexedFile.path || indexedFile.signature !== String(statIfExists(file.path)?.size))
        index.run("UPDATE files SET path = ?, signature = NULL WHERE id = ?", file.path, indexedFile.id);
      filesByStem.delete(indexedFile.stem);
    } else index.removeFile(indexedFile);
  }
  for (const [stem, { path, header }] of filesByStem) {
    index.addFile(
      index.getOrCreateStream(key, header?.tidemark?.audience ?? audience, false),
      stem,
      path,
      header?.id ?? stem.replace(/\.jsonl$/, ""),
    );
  }
  index.run("INSERT OR REPLACE INTO keys VALUES (?, ?, NULL)", key, getTranscriptStem(path));
}

async function indexFileSlice(index: IndexWriter, file: FileRecord): Promise<void> {
  const size = statIfExists(file.path)?.size;
  let { offset, position } = file;
  let isAtEnd = true;
  const { add, finish } = index.createAppender(file);
  try {
    const hasMore = size !== undefined && size !== offset;
    const header = hasMore ? await readHeader(file.path) : undefined;
    for await (const line of hasMore
      ? readEntries({ name: file.stem, header, readLinesForward: (start) => readLinesForward(file.path, start) }, file)
      : []) {
      const searchableText =
        line.entry && line.position > (header?.tidemark?.inherited ?? -1) && toSearchableText(line.entry);
      if (searchableText)
        add(searchableText, {
          entryId: line.entry?.id ?? "",
          offset: line.start,
          bytes: line.end - line.start,
          position: line.position,
        });
      [offset, position] = [line.end, line.position + 1];
      isAtEnd = offset - file.offset < MAX_SLICE_BYTES;
      if (!isAtEnd) break;
    }
  } finally {
    finish();
    index.run(
      "UPDATE files SET offset = ?, position = ?, signature = ? WHERE id = ?",
      offset,
      position,
      isAtEnd ? String(size) : null,
      file.id,
    );
  }
}
