import { join } from "node:path";
import type { DatabaseSync } from "node:sqlite";
import { type Inode, PageCache } from "./page-cache.ts";
import { Random } from "./random.ts";
import { realFs } from "./real-fs.ts";
import { VirtualEventLoop } from "./virtual-event-loop.ts";
import { Wal } from "./wal.ts";

/** The simulated host of a run. It injects crashes and I/O errors at storage steps. */
export class Machine {
  readonly root: string;
  readonly random: Random;
  readonly loop = new VirtualEventLoop();
  readonly pageCache: PageCache;
  readonly wal: Wal;
  readonly openFiles = new Map<number, { path: string; inode?: Inode }>();
  readonly databases = new Set<DatabaseSync>();
  readonly trace: string[] = [];
  readonly counts = { steps: 0, kills: 0, powerCuts: 0, errors: 0 };
  /** The probability of a crash and of an I/O error at each step. */
  faultRates = { crash: 0, error: 0 };
  /** After an I/O error, all steps except reads fail until this virtual time. */
  #diskFailsUntilMs = -1;
  #lastCrashStep = 0;

  constructor(root: string, seed: number) {
    this.root = root;
    this.random = new Random(seed);
    this.pageCache = new PageCache(root, () => this.loop.now);
    this.wal = new Wal(join(root, "journal.sqlite"));
  }

  appendTrace(line: string): void {
    if (!this.loop.isHalted) this.trace.push(`${this.loop.elapsedMs} ${line.replaceAll(this.root, "")}`);
  }

  /** Called before each storage step. Throws to inject a fault, after `applyPartially` has done part of the step. */
  beginStep(operation: string, path: string, applyPartially?: () => void): void {
    const { loop, random, faultRates } = this;
    if (loop.isHalted) throw new Error("The simulated process was killed.");
    this.counts.steps++;
    this.appendTrace(`  ${operation} ${path}`);
    // The crash rate doubles during recovery, where a second crash does the most damage.
    const isCrash = random.nextBoolean(
      faultRates.crash * (this.#lastCrashStep && this.counts.steps - this.#lastCrashStep < 30 ? 2 : 1),
    );
    const isFailing = faultRates.error > 0 && loop.elapsedMs < this.#diskFailsUntilMs && operation !== "read";
    if (!isCrash && !isFailing && !random.nextBoolean(faultRates.error)) return;
    applyPartially?.();
    if (isCrash) {
      this.halt();
      throw new Error("The simulated process was killed.");
    }
    if (!isFailing) this.#diskFailsUntilMs = loop.elapsedMs + random.pick(0, 0, 0, 20, 2000);
    this.counts.errors++;
    const code = operation === "write" ? "ENOSPC" : operation === "commit" ? "ERR_SQLITE_ERROR" : "EIO";
    this.appendTrace(`FAULT ${code}`);
    throw Object.assign(new Error(`${code}: simulated, ${operation}`), { code });
  }

  /** Disables fault injection for the simulation's own file operations. */
  runWithoutFaults<T>(callback: () => T): T {
    const { faultRates } = this;
    this.faultRates = { crash: 0, error: 0 };
    try {
      return callback();
    } finally {
      this.faultRates = faultRates;
    }
  }

  halt(): void {
    this.loop.isHalted = true;
  }

  /** The page cache survives a kill, so a later power cut can still lose the killed process's unsynced writes. */
  reboot(isPowerCut: boolean): void {
    this.wal.simulateCrash(() => this.closeHandles(), isPowerCut ? this.random : undefined);
    if (isPowerCut) this.pageCache.cutPower(this.random);
    else this.pageCache.clearFailedSyncs();
    this.counts[isPowerCut ? "powerCuts" : "kills"]++;
    this.#lastCrashStep = this.counts.steps;
    this.loop.reboot();
    this.loop.elapsedMs += 100;
    this.appendTrace(isPowerCut ? "POWER CUT" : "KILL");
  }

  closeHandles(): void {
    for (const database of this.databases) if (database.isOpen) database.close();
    for (const fd of this.openFiles.keys()) realFs.closeSync(fd);
    this.databases.clear();
    this.openFiles.clear();
  }
}
