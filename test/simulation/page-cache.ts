import { basename, dirname, join } from "node:path";
import type { Random } from "./random.ts";
import { realFs } from "./real-fs.ts";

const EMPTY_BUFFER: Buffer = Buffer.alloc(0);

/** The directory entries that one call changed. The change is atomic on disk. */
type DirectoryChange = [name: string, inode: Inode | undefined][];

export interface Inode {
  ino: number;
  mtimeMs: number;
  data: Buffer;
  syncedData: Buffer;
  /** The byte range that a failed sync discarded. It is still readable, but no later sync writes it. */
  droppedRange?: { from: number; to: number };
  /** Set for a directory. The first `durableCount` changes are durable. */
  directoryLog?: { changes: DirectoryChange[]; durableCount: number };
}

/** SQLite writes these files without `node:fs`. wal.ts simulates the journal's durability. */
export function isSqliteFile(path: string): boolean {
  return /\.sqlite(-\w+)?$|owner\.lock$/.test(path);
}

/** Mirrors the real files and tracks which data is synced, with only the guarantees of POSIX. */
export class PageCache {
  readonly #root: string;
  readonly #getTime: () => number;
  readonly #inodesByPath = new Map<string, Inode>();
  #lastIno = 0;

  constructor(root: string, getTime: () => number) {
    this.#root = root;
    this.#getTime = getTime;
    this.#inodesByPath.set(root, this.#allocateInode(true));
  }

  getInode(path: string): Inode | undefined {
    return this.#inodesByPath.get(path);
  }

  createInode(path: string, isDirectory = false): Inode {
    const inode = this.#allocateInode(isDirectory);
    this.updateLinks([path, inode]);
    return inode;
  }

  /** Atomically adds or removes entries of one directory. An undefined `inode` removes the entry. */
  updateLinks(...links: [path: string, inode: Inode | undefined][]): void {
    for (const [path, inode] of links) inode ? this.#inodesByPath.set(path, inode) : this.#inodesByPath.delete(path);
    this.getInode(dirname(links[0][0]))?.directoryLog?.changes.push(
      links.map(([path, inode]) => [basename(path), inode]),
    );
  }

  write(inode: Inode, data: Buffer): void {
    inode.data = data;
    inode.mtimeMs = this.#getTime();
    if (data.length === 0) inode.droppedRange = undefined;
  }

  /** Simulates Linux, which marks the dirty pages as clean after a failed sync. */
  failSync(inode: Inode): void {
    const { data, syncedData, droppedRange } = inode;
    if (inode.directoryLog || data.length === syncedData.length || !startsWith(data, syncedData)) return;
    inode.droppedRange = { from: droppedRange?.from ?? syncedData.length, to: data.length };
  }

  /** Marks a byte range as dirty again, so that the next sync covers it. */
  rewriteRange(inode: Inode, startOffset: number, endOffset: number): void {
    const { droppedRange } = inode;
    inode.mtimeMs = this.#getTime();
    if (!droppedRange || startOffset > droppedRange.from || endOffset <= droppedRange.from) return;
    inode.syncedData = inode.syncedData.subarray(0, droppedRange.from);
    inode.droppedRange = endOffset < droppedRange.to ? { ...droppedRange, from: endOffset } : undefined;
  }

  /** A kill between a failed sync and the rewrite is undetectable by the next process, so it is not simulated. */
  clearFailedSyncs(): void {
    for (const inode of this.#inodesByPath.values())
      if (inode.droppedRange) this.rewriteRange(inode, 0, inode.data.length);
  }

  /** A sync covers the writes made before it began, and takes effect when the returned function is called. */
  beginSync(inode: Inode): () => void {
    const { data, directoryLog } = inode;
    const changeCount = directoryLog?.changes.length ?? 0;
    return () => {
      if (!startsWith(inode.syncedData, data)) inode.syncedData = data;
      if (directoryLog) directoryLog.durableCount = Math.max(directoryLog.durableCount, changeCount);
    };
  }

  /** Rewrites the real directory to a random state that a power cut could leave. */
  cutPower(random: Random): void {
    const root = this.getInode(this.#root) as Inode;
    this.#clearDirectory(this.#root);
    this.#inodesByPath.clear();
    this.#restoreInode(this.#root, root, random, random.pick(0, 0.5, 0.9));
  }

  #clearDirectory(directory: string): void {
    for (const name of realFs.readdirSync(directory).filter((name) => !isSqliteFile(name))) {
      const path = join(directory, name);
      const inode = this.getInode(path);
      if (inode?.directoryLog) this.#clearDirectory(path);
      else if (realFs.statSync(path).size !== inode?.data.length)
        throw new Error(`${path} was written by a call that faulty-fs.ts does not wrap.`);
      (inode.directoryLog ? realFs.rmdirSync : realFs.unlinkSync)(path);
    }
  }

  #restoreInode(path: string, inode: Inode, random: Random, survivalRate: number): void {
    this.#inodesByPath.set(path, inode);
    const { directoryLog } = inode;
    if (!directoryLog) {
      const survivingData = Buffer.from(
        random.nextBoolean(survivalRate) ? sampleSurvivingData(inode, random) : inode.syncedData,
      );
      if (inode.droppedRange) survivingData.subarray(inode.droppedRange.from, inode.droppedRange.to).fill(0);
      Object.assign(inode, { data: survivingData, syncedData: survivingData, droppedRange: undefined });
      realFs.writeFileSync(path, inode.data);
      return;
    }
    realFs.mkdirSync(path, { recursive: true });
    const survivingEntries = [
      ...new Map(
        directoryLog.changes
          .filter((_, index) => index < directoryLog.durableCount || random.nextBoolean(survivalRate))
          .flat(),
      ),
    ];
    inode.directoryLog = { changes: [survivingEntries], durableCount: 1 };
    // A file that survives with two links becomes two inodes, because it is restored as two real files.
    for (const entry of survivingEntries) {
      if (!entry[1]) continue;
      entry[1] = { ...entry[1] };
      this.#restoreInode(join(path, entry[0]), entry[1], random, survivalRate);
    }
  }

  #allocateInode(isDirectory: boolean): Inode {
    const directoryLog = isDirectory ? { changes: [], durableCount: 0 } : undefined;
    return {
      ino: ++this.#lastIno,
      mtimeMs: this.#getTime(),
      data: EMPTY_BUFFER,
      syncedData: EMPTY_BUFFER,
      directoryLog,
    };
  }
}

/** The unsynced tail survives whole, up to a line end, or torn. The file may be zero-padded to its new length. */
function sampleSurvivingData({ data, syncedData }: Inode, random: Random): Buffer {
  const tearOffset = random.nextInteger(startsWith(data, syncedData) ? syncedData.length : 0, data.length);
  const lineEnd = data.indexOf("\n", tearOffset) + 1 || data.length;
  const prefix = data.subarray(0, random.pick(data.length, lineEnd, tearOffset, Math.max(tearOffset, lineEnd - 1)));
  return random.nextBoolean(0.2) ? Buffer.concat([prefix], data.length) : prefix;
}

function startsWith(buffer: Buffer, prefix: Buffer): boolean {
  return buffer.subarray(0, prefix.length).equals(prefix);
}
