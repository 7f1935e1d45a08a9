import { type ChildProcess, spawn } from "node:child_process";
import { hash } from "node:crypto";
import { once } from "node:events";
import { type FSWatcher, mkdirSync, mkdtempSync, rmSync, watch, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { connect } from "../../src/gateway/client.ts";
import { createModelConfig, startModelServer } from "../support/model-server.ts";
import {
  CLI_PATH,
  createEnvironment,
  GATEWAY_COMMAND,
  runCli,
  type Server,
  startServer,
  TOKEN,
} from "../support/processes.ts";
import { auditStateDirectory } from "./audit.ts";
import {
  filterFinishedRuns,
  type JournalSnapshot,
  PHASES,
  type Phase,
  readJournalSnapshot,
} from "./journal-snapshot.ts";
import { LoadGenerator } from "./load-generator.ts";

export interface RoundResult {
  /** For each kill, the phases that it hit. */
  phasesPerKill: Phase[][];
  violations: string[];
  acknowledgedCount: number;
  importedCount: number;
}

/** Six consecutive crashes correctly quarantine a turn that runs in isolation, so a round stays below that. */
const MAX_FAILED_RECOVERIES = 4;
const SESSIONS_PER_IMPORT = 30;
const WAIT_TIMEOUT_MS = 30_000;
const TARGET_PHASES: Phase[] = [...PHASES, "recovery", "rotation"];

/** A series of kills on one state directory, followed by an audit. The directory is kept if there is a violation. */
export class Round {
  readonly #root = mkdtempSync(join(tmpdir(), "tidemark-kills-"));
  readonly #stateDirectory = join(this.#root, "state");
  readonly #env = createEnvironment(this.#stateDirectory);
  readonly #importedByKey = new Map<string, string[]>();
  readonly #load = new LoadGenerator(() => this.#nextRandom());
  readonly #sessionsWatcher: FSWatcher;
  readonly #seed: number;
  #drawCount = 0;
  #snapshot: JournalSnapshot = { pendingRunIds: new Set(), headInputTexts: [], rotatingFiles: [] };
  #failedRecoveryCount = 0;
  /** The source directory of the unfinished import. */
  #importDirectory?: string;
  #child?: ChildProcess;

  static async run(killCount: number, seed: number): Promise<RoundResult> {
    const round = new Round(seed);
    const load = round.#load;
    const model = await startModelServer(load.handleModelCall);
    const config = createModelConfig(model.baseUrl, 16_000, { compaction: { truncateAfterCompaction: true } });
    writeFileSync(join(round.#stateDirectory, "tidemark.json"), JSON.stringify(config));
    const phasesPerKill: Phase[][] = [];
    try {
      while (phasesPerKill.length < killCount) {
        const hitPhases = await round.#killProcess(phasesPerKill.length === 0 ? "turn" : round.#pickTargetPhase());
        if (hitPhases) phasesPerKill.push(hitPhases);
      }
      await round.#finishPendingWork();
      load.violations.push(...(await auditStateDirectory(round.#stateDirectory, load.sentByKey, round.#importedByKey)));
    } catch (error) {
      load.violations.push(String(error));
    }
    round.#child?.kill("SIGKILL");
    round.#sessionsWatcher.close();
    model.close();
    if (load.violations.length === 0) rmSync(round.#root, { recursive: true });
    const acknowledgedCount = [...load.sentByKey.values()].flat().filter(({ isAcknowledged }) => isAcknowledged).length;
    const violations = load.violations.map((violation) => `${round.#stateDirectory}: ${violation}`);
    return { phasesPerKill, violations, acknowledgedCount, importedCount: round.#importedByKey.size };
  }

  private constructor(seed: number) {
    this.#seed = seed;
    mkdirSync(join(this.#stateDirectory, "agents/main/sessions"), { recursive: true });
    this.#sessionsWatcher = watch(join(this.#stateDirectory, "agents/main/sessions"));
  }

  #nextRandom(): number {
    return hash("sha1", `${this.#seed} ${this.#drawCount++}`, "buffer").readUInt32BE() / 2 ** 32;
  }

  #pickTargetPhase(): Phase {
    if (this.#failedRecoveryCount >= MAX_FAILED_RECOVERIES) return "turn";
    return TARGET_PHASES[Math.floor(this.#nextRandom() * TARGET_PHASES.length)] as Phase;
  }

  /** `targetPhase` only times the kill. Returns the phases that were hit, or undefined if the process exited first. */
  async #killProcess(targetPhase: Phase): Promise<Phase[] | undefined> {
    if (targetPhase === "import") return this.#killDuringImport();
    const load = this.#load;
    const previousSnapshot = this.#snapshot;
    const hitPhases = targetPhase === "start" ? await this.#killDuringStartup() : await this.#killGateway(targetPhase);
    this.#snapshot = readJournalSnapshot(this.#stateDirectory);
    const { pendingRunIds, headInputTexts, rotatingFiles } = this.#snapshot;
    // The audit verifies the runs that left the inbox without an observed end event.
    load.pendingRunIds.clear();
    for (const id of pendingRunIds) load.pendingRunIds.add(id);
    const isRecovering = [...previousSnapshot.pendingRunIds].some((id) => pendingRunIds.has(id));
    this.#failedRecoveryCount = isRecovering ? this.#failedRecoveryCount + 1 : 0;
    if (hitPhases.includes("start")) return hitPhases;
    if (isRecovering) hitPhases.push("recovery");
    if (headInputTexts.some((text) => text !== "/new")) hitPhases.push("turn");
    if (headInputTexts.includes("/new")) hitPhases.push("reset");
    if (rotatingFiles.some((file) => !previousSnapshot.rotatingFiles.includes(file))) hitPhases.push("rotation");
    return hitPhases;
  }

  /** Kills the gateway within 25 ms of its first write to the state directory. */
  async #killDuringStartup(): Promise<Phase[]> {
    const watcher = watch(this.#stateDirectory);
    const child = this.#spawnNode(GATEWAY_COMMAND.slice(1));
    const closePromise = once(child, "close");
    let hasStarted = false;
    child.stdout?.on("data", () => {
      hasStarted = true;
    });
    await this.#waitWithTimeout(once(watcher, "change"), "the gateway startup").finally(() => watcher.close());
    await sleep(this.#nextRandom() * 25);
    child.kill("SIGKILL");
    await closePromise;
    return hasStarted ? [] : ["start"];
  }

  async #killGateway(targetPhase: Phase): Promise<Phase[]> {
    const load = this.#load;
    load.backgroundRequests.clear();
    const { server, loadPromise } = await this.#startGateway();
    if (targetPhase === "recovery") await sleep(this.#nextRandom() * 150);
    else {
      await this.#waitForRuns(this.#snapshot.pendingRunIds);
      await this.#waitWithTimeout(this.#waitForPhase(targetPhase), `a ${targetPhase}`);
    }
    const backgroundPhases = new Set([...load.backgroundRequests].map(({ purpose }) => purpose));
    const exitCode = await server.stop("SIGKILL");
    if (exitCode !== null || /"level":50/.test(server.output()))
      load.violations.push(`The gateway failed: ${server.output()}`);
    load.emit("killed");
    await loadPromise;
    return [...backgroundPhases];
  }

  async #waitForPhase(targetPhase: Phase): Promise<unknown> {
    if (targetPhase === "rotation") return this.#waitForFileEvents(/^\d{4}-.*_.*\.jsonl$/);
    if (targetPhase === "reset") return this.#waitForFileEvents(/^[\da-f-]{36}\.jsonl$/);
    if (targetPhase !== "turn") await once(this.#load, targetPhase);
    return sleep(this.#nextRandom() * (targetPhase === "turn" ? 60 : 25));
  }

  async #killDuringImport(): Promise<Phase[] | undefined> {
    this.#importDirectory ??= this.#createImportDirectory();
    const child = this.#spawnNode([CLI_PATH, "import", this.#importDirectory]);
    const exitPromise = once(child, "exit");
    const writePromise = this.#waitForFileEvents(
      /\.jsonl$/,
      1 + Math.floor(this.#nextRandom() * SESSIONS_PER_IMPORT),
      "change",
    );
    await this.#waitWithTimeout(Promise.race([writePromise, exitPromise]), "an import");
    if (this.#nextRandom() < 0.5) await sleep(this.#nextRandom() * 10);
    child.kill("SIGKILL");
    const [exitCode] = await exitPromise;
    if (exitCode) throw new Error(`The import exited with code ${exitCode}.`);
    if (exitCode === 0) this.#importDirectory = undefined;
    return exitCode === 0 ? undefined : ["import"];
  }

  #createImportDirectory(): string {
    const directory = mkdtempSync(join(this.#root, "pi-"));
    const timestamp = new Date().toISOString();
    for (let index = 0; index < SESSIONS_PER_IMPORT; index++) {
      const id = `old${this.#importedByKey.size}`;
      const texts = Array.from({ length: 20 }, (_, lineIndex) => `${id} line ${lineIndex}`);
      const entries = texts.map((content, lineIndex) => ({
        ...{ type: "message", id: `e${lineIndex}`, parentId: lineIndex > 0 ? `e${lineIndex - 1}` : null, timestamp },
        message: { role: "user", content, timestamp: Date.now() },
      }));
      const lines = [{ type: "session", version: 3, id, timestamp }, ...entries];
      writeFileSync(join(directory, `${id}.jsonl`), lines.map((line) => `${JSON.stringify(line)}\n`).join(""));
      this.#importedByKey.set(`agent:main:pi-${id}`, texts);
    }
    return directory;
  }

  async #finishPendingWork(): Promise<void> {
    const result = this.#importDirectory && (await runCli(["import", this.#importDirectory], this.#env));
    if (result && result.code !== 0) throw new Error(result.stderr);
    this.#load.isSendingNewMessages = false;
    const { server, loadPromise } = await this.#startGateway();
    await loadPromise;
    await this.#waitForRuns(this.#load.pendingRunIds);
    await server.stop();
  }

  async #startGateway(): Promise<{ server: Server; loadPromise: Promise<void> }> {
    const server = await startServer(GATEWAY_COMMAND, this.#env);
    this.#child = server.child;
    return { server, loadPromise: this.#load.sendLoad(await connect(server.url, TOKEN)) };
  }

  #spawnNode(args: string[]): ChildProcess {
    this.#child = spawn(process.execPath, args, { env: this.#env });
    return this.#child;
  }

  /** A run may end before the client connects, so every 20th poll also queries the journal. */
  async #waitForRuns(runIds: ReadonlySet<string>): Promise<void> {
    const { pendingRunIds } = this.#load;
    const deadline = performance.now() + WAIT_TIMEOUT_MS;
    for (let pollCount = 1; [...runIds].some((id) => pendingRunIds.has(id)); pollCount++) {
      if (performance.now() > deadline)
        throw new Error(
          `Runs ${[...runIds].filter((id) => pendingRunIds.has(id))} did not end within ${WAIT_TIMEOUT_MS} ms.`,
        );
      await sleep(5);
      if (pollCount % 20 === 0)
        for (const id of filterFinishedRuns(this.#stateDirectory, [...runIds])) pendingRunIds.delete(id);
    }
  }

  #waitForFileEvents(pattern: RegExp, fileCount = 1, eventType = "rename"): Promise<void> {
    const names = new Set<string>();
    return new Promise((resolve) => {
      this.#sessionsWatcher.removeAllListeners("change").on("change", (event, name) => {
        if (event === eventType && pattern.test(String(name)) && names.add(String(name)).size >= fileCount) resolve();
      });
    });
  }

  async #waitWithTimeout(promise: Promise<unknown>, description: string): Promise<void> {
    const timeoutSentinel = Symbol();
    if ((await Promise.race([promise, sleep(WAIT_TIMEOUT_MS, timeoutSentinel, { ref: false })])) === timeoutSentinel)
      throw new Error(`Timed out after ${WAIT_TIMEOUT_MS} ms waiting for ${description}.`);
  }
}
