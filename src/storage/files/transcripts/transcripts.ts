import { closeSync, fstatSync, openSync, readSync } from "node:fs";
import { dirname } from "node:path";
import type { Entry, Header, NewEntry } from "../../../transcript/entry.ts";
import { formatLine } from "../../../transcript/line.ts";
import { restoreInBatches } from "../../../transcript/reduced-entry.ts";
import { getFileSignature } from "../../shared/file-signature.ts";
import {
  appendToLiveBranch,
  type LiveBranch,
  LiveBranchCache,
  loadLiveBranch,
} from "../../shared/live-branch-cache.ts";
import { isBranchSwitch, linkEntries } from "../../shared/write-batch.ts";
import { createDirectory, FILE_MODE, statIfExists, syncData, syncParentDirectory } from "../disk.ts";
import { syncAncestorDirectories, syncFile, syncWithRewrite } from "../durability.ts";
import { appendWholeLines } from "./append-lines.ts";
import type { TranscriptFile } from "./lineage.ts";
import { readHeader } from "./read-header.ts";
import { TranscriptIndexes } from "./transcript-index.ts";
import { createTranscriptReader } from "./transcript-reader.ts";
import { type LockPolicy, withWriteLock } from "./write-lock.ts";

export interface OpenTranscript extends TranscriptFile, LiveBranch {
  bytes: number;
  signature: string;
  /** Set if this process wrote the last line, which is therefore complete. */
  endsInNewline?: true;
  /** The number of bytes known to be durable. */
  syncedBytes?: number;
}

/** Opens and appends to transcript files, and caches their live branches. */
export class Transcripts {
  readonly indexes = new TranscriptIndexes();
  readonly #cache = new LiveBranchCache<OpenTranscript>();
  readonly #syncedDirectories = new Set<string>();
  readonly #lockPolicy: LockPolicy;

  constructor(lockPolicy: LockPolicy) {
    this.#lockPolicy = lockPolicy;
  }

  /** A missing file opens as an empty one. */
  async open(path: string): Promise<OpenTranscript> {
    const stats = statIfExists(path);
    const signature = getFileSignature(stats);
    const cachedTranscript = this.#cache.get(path);
    if (cachedTranscript?.signature === signature) return cachedTranscript;
    if (!stats?.size) return { path, header: undefined, entries: [], bytes: 0, liveBytes: 0, signature };
    const file = { path, header: await readHeader(path) };
    const entries = await loadLiveBranch(createTranscriptReader(file, this.indexes, stats.size));
    return this.#cache.set(path, { ...file, entries, bytes: stats.size, signature });
  }

  readonly getHeader = async (path: string): Promise<Header | undefined> =>
    this.#cache.get(path)?.header ?? (statIfExists(path) && readHeader(path));

  async create(path: string, header: Header, entries: readonly Entry[]): Promise<void> {
    createDirectory(dirname(path));
    let isCreated = false;
    await restoreInBatches(entries, async (batch) => {
      await this.#write(path, { sync: true }, (transcript) => {
        if (transcript.bytes > 0) return { entries: isCreated ? batch : [] };
        isCreated = true;
        return { header, entries: batch };
      });
    });
    await syncParentDirectory(path);
    if (this.#syncedDirectories.has(dirname(path))) return;
    await syncAncestorDirectories(path);
    this.#syncedDirectories.add(dirname(path));
  }

  async append(path: string, entries: readonly NewEntry[], options: WriteOptions): Promise<OpenTranscript> {
    const updatedTranscript = await this.#write(path, options, (transcript) => ({
      entries: linkEntries(entries, transcript.entries.at(-1)?.id ?? null),
    }));
    if (!isBranchSwitch(entries)) return updatedTranscript;
    this.invalidate(path);
    return this.open(path);
  }

  /** Makes the file durable, including writes by other processes. */
  async sync(path: string): Promise<void> {
    if (statIfExists(path)) await syncFile(path);
  }

  invalidate(path: string): void {
    this.#cache.delete(path);
  }

  async #write(
    path: string,
    { sync, signal }: WriteOptions,
    buildContent: (currentTranscript: OpenTranscript) => AppendContent,
  ): Promise<OpenTranscript> {
    for (
      let currentTranscript = this.#cache.get(path) ?? (await this.open(path));
      ;
      currentTranscript = await this.open(path)
    ) {
      const appendResult = await withWriteLock(path, this.#lockPolicy, signal, () =>
        // If another program has appended since the file was read, the leaf has changed, so read it again.
        getFileSignature(statIfExists(path)) === currentTranscript.signature
          ? this.#appendLines(currentTranscript, buildContent(currentTranscript))
          : undefined,
      );
      if (!appendResult) continue;
      const { fd, transcript } = appendResult;
      try {
        if (sync) await syncWithRewrite(path, currentTranscript.syncedBytes ?? 0, () => syncData(fd));
        transcript.syncedBytes = sync ? transcript.bytes : currentTranscript.syncedBytes;
        return transcript;
      } finally {
        closeSync(fd);
      }
    }
  }

  #appendLines(
    currentTranscript: OpenTranscript,
    { header, entries }: AppendContent,
  ): { fd: number; transcript: OpenTranscript } {
    const lines = entries.map((entry) => ({ entry, text: formatLine(entry) }));
    const fd = openSync(currentTranscript.path, "a+", FILE_MODE);
    try {
      // A line torn by a crash is retained for inspection, and is terminated so that the next line stays valid.
      const isTorn = !header && !currentTranscript.endsInNewline && hasIncompleteLastLine(fd, currentTranscript.bytes);
      const prefix = header ? formatLine(header) : isTorn ? "\n" : "";
      appendWholeLines(fd, currentTranscript.bytes, prefix + lines.map(({ text }) => text).join(""));
      const stats = fstatSync(fd);
      const file = { path: currentTranscript.path, header: header ?? currentTranscript.header };
      const reader = createTranscriptReader(file, this.indexes, stats.size);
      const appendedLines = lines.map((line) => ({ ...line, end: stats.size }));
      const transcript = {
        ...file,
        entries: appendToLiveBranch(currentTranscript.entries, reader, appendedLines),
        bytes: stats.size,
      };
      return {
        fd,
        transcript: this.#cache.set(currentTranscript.path, {
          ...transcript,
          signature: getFileSignature(stats),
          endsInNewline: true,
        }),
      };
    } catch (error) {
      closeSync(fd);
      throw error;
    }
  }
}

interface WriteOptions {
  sync: boolean;
  signal?: AbortSignal;
}

interface AppendContent {
  header?: Header;
  entries: readonly Entry[];
}

function hasIncompleteLastLine(fd: number, size: number): boolean {
  const lastByte = Buffer.alloc(1);
  return size > 0 && readSync(fd, lastByte, 0, 1, size - 1) === 1 && lastByte.toString() !== "\n";
}
