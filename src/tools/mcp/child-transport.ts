import { type ChildProcessWithoutNullStreams, spawn } from "node:child_process";
import { once } from "node:events";
import { type JSONRPCMessage, ReadBuffer, serializeMessage, type Transport } from "@modelcontextprotocol/client";
import { describeError, getErrorCode } from "../../platform/error.ts";
import { takeEnd } from "../../platform/text.ts";
import { waitWithTimeout } from "../../platform/wait-with-timeout.ts";

interface SpawnOptions {
  command: string;
  args: string[];
  env: Record<string, string>;
  cwd: string;
}

/** The grace period after closing stdin, and again after SIGTERM. */
const SHUTDOWN_GRACE_MS = 700;

const activeTransports = new Set<ChildTransport>();
process.on("exit", () => {
  for (const transport of activeTransports) transport.sendSignal("SIGKILL");
});

/**
 * Runs a stdio server in its own process group. The SDK's transport signals only the direct child, which is often a
 * wrapper such as `npx`, and would orphan the server.
 */
export class ChildTransport implements Transport {
  onclose?: () => void;
  onmessage?: (message: JSONRPCMessage) => void;
  /** The tail of the process's stderr. */
  stderr = "";
  exitReason?: string;
  readonly #spawnOptions: SpawnOptions;
  readonly #buffer = new ReadBuffer();
  #child?: ChildProcessWithoutNullStreams;
  #exitPromise?: Promise<void>;

  constructor(spawnOptions: SpawnOptions) {
    this.#spawnOptions = spawnOptions;
  }

  /** The client identifies a stdio transport by its `pid` and `stderr` properties during version negotiation. */
  get pid(): number | undefined {
    return this.#child?.pid;
  }

  async start(): Promise<void> {
    const { command, args, env, cwd } = this.#spawnOptions;
    const child = spawn(command, args, { env, cwd, detached: true });
    if (!child.pid) {
      const [error] = await once(child, "error");
      throw new Error(`"${command}" could not be run in ${cwd} (${getErrorCode(error)})`);
    }
    this.#child = child;
    activeTransports.add(this);
    // A write to an exited process fails. The exit handler reports the cause.
    child.stdin.on("error", () => {});
    child.stdout.on("data", (chunk: Buffer) => this.#handleOutput(chunk));
    child.stderr.setEncoding("utf8").on("data", (text: string) => {
      this.stderr = takeEnd(this.stderr + text, 16_000);
    });
    const closePromise = new Promise((resolve) => child.once("close", resolve));
    this.#exitPromise = once(child, "exit").then(async ([code, signalName]) => {
      this.exitReason ??= signalName
        ? `its process was ended by ${signalName}`
        : `its process exited with code ${code}`;
      // A wrapper may exit before its server. A process that holds the pipes past the grace period is killed.
      await waitWithTimeout(SHUTDOWN_GRACE_MS, closePromise);
      this.sendSignal("SIGKILL");
      activeTransports.delete(this);
      for (const pipe of [child.stdout, child.stderr]) pipe.destroy();
      this.onclose?.();
    });
  }

  async send(message: JSONRPCMessage): Promise<void> {
    this.#child?.stdin.write(serializeMessage(message));
  }

  async close(): Promise<void> {
    this.#child?.stdin.end();
    const timers = (["SIGTERM", "SIGKILL"] as const).map((name, index) =>
      setTimeout(() => this.sendSignal(name), (index + 1) * SHUTDOWN_GRACE_MS),
    );
    await this.#exitPromise;
    timers.forEach(clearTimeout);
  }

  sendSignal(name: NodeJS.Signals): void {
    try {
      if (this.#child?.pid && activeTransports.has(this)) process.kill(-this.#child.pid, name);
    } catch {
      // The process group has already exited.
    }
  }

  #handleOutput(chunk: Buffer): void {
    try {
      this.#buffer.append(chunk);
    } catch (error) {
      this.exitReason ??= `its answer was too large (${describeError(error)})`;
      this.sendSignal("SIGKILL");
    }
    for (;;) {
      try {
        const message = this.#buffer.readMessage();
        if (!message) return;
        this.onmessage?.(message);
      } catch {
        // Servers print banners and stray logs between their messages.
      }
    }
  }
}
