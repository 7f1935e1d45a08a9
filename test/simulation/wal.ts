import type { Random } from "./random.ts";
import { realFs } from "./real-fs.ts";

const HEADER_BYTES = 32;
const FRAME_HEADER_BYTES = 24;

/** Tracks which frames of the journal's write-ahead log are synced. SQLite syncs its own checkpoints. */
export class Wal {
  readonly #journalPath: string;
  #syncedState = { salt: "", frameCount: 0 };

  constructor(journalPath: string) {
    this.#journalPath = journalPath;
  }

  beginSync(): () => void {
    const indexHeader = this.#readIndexHeader();
    return () => {
      if (indexHeader) this.#syncedState = indexHeader;
    };
  }

  /** Closes the connections without a checkpoint. With `powerCutRandom`, unsynced frames may be lost. */
  simulateCrash(closeConnections: () => void, powerCutRandom?: Random): void {
    const indexHeader = this.#readIndexHeader();
    if (!indexHeader) {
      closeConnections();
      return;
    }
    const [databaseBytes, walBytes] = ["", "-wal"].map((suffix) => realFs.readFileSync(this.#journalPath + suffix));
    closeConnections();
    const getFrameEndOffset = (frameCount: number) =>
      HEADER_BYTES + frameCount * (FRAME_HEADER_BYTES + indexHeader.pageBytes);
    const durableBytes = getFrameEndOffset(
      Math.max(
        indexHeader.checkpointedFrameCount,
        indexHeader.salt === this.#syncedState.salt ? this.#syncedState.frameCount : 0,
      ),
    );
    const totalBytes = getFrameEndOffset(indexHeader.frameCount);
    realFs.writeFileSync(this.#journalPath, databaseBytes);
    const survivingBytes = walBytes.subarray(
      0,
      powerCutRandom?.pick(durableBytes, totalBytes, powerCutRandom.nextInteger(durableBytes, totalBytes)),
    );
    realFs.writeFileSync(`${this.#journalPath}-wal`, survivingBytes);
    if (!powerCutRandom) return;
    // The surviving frames are durable up to the last commit frame.
    let frameCount = Math.min(
      indexHeader.frameCount,
      Math.floor((survivingBytes.length - HEADER_BYTES) / (getFrameEndOffset(1) - HEADER_BYTES)),
    );
    while (frameCount > 0 && survivingBytes.readUInt32BE(getFrameEndOffset(frameCount - 1) + 4) === 0) frameCount--;
    this.#syncedState = { salt: indexHeader.salt, frameCount };
  }

  /** Reads the wal-index header, specified at https://sqlite.org/walformat.html. */
  #readIndexHeader():
    | { salt: string; frameCount: number; checkpointedFrameCount: number; pageBytes: number }
    | undefined {
    if (!realFs.existsSync(`${this.#journalPath}-shm`)) return undefined;
    const header = Buffer.alloc(100);
    const fd = realFs.openSync(`${this.#journalPath}-shm`, "r");
    realFs.readSync(fd, header, 0, header.length, 0);
    realFs.closeSync(fd);
    return {
      pageBytes: header.readUInt16LE(14),
      frameCount: header.readUInt32LE(16),
      salt: header.toString("hex", 32, 40),
      checkpointedFrameCount: header.readUInt32LE(96),
    };
  }
}
