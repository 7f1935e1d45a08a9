import { subscribe, unsubscribe } from "node:diagnostics_channel";
import { readdirSync } from "node:fs";
import type { Socket } from "node:net";
import { monitorEventLoopDelay } from "node:perf_hooks";
import { Counter, Gauge, Histogram, Registry } from "@prometheus-io/client";
import type { Engine } from "../engine/engine.ts";
import { MODEL_CALL_CHANNEL, type ModelCall } from "../models/usage-tracking.ts";
import { manifest } from "../platform/version.ts";
import type { Outcome } from "../storage/input.ts";
import { onRunFinished } from "./run-log.ts";

const TURN_BUCKETS_SECONDS = [0.01, 0.05, 0.25, 1, 2.5, 5, 10, 20, 40, 80, 160, 320];
const OUTCOMES: Outcome["kind"][] = ["replied", "silent", "empty", "withheld", "merged", "aborted", "failed"];
const USAGE_COUNTERS = [
  ["calls", "tidemark_model_calls_total", "Model calls that were answered."],
  ["unpricedCalls", "tidemark_unpriced_calls_total", "Calls that the cost excludes."],
  ["inputTokens", "tidemark_input_tokens_total", "Tokens sent to models, including cached tokens."],
  ["outputTokens", "tidemark_output_tokens_total", "Tokens that models generated."],
  ["costUsd", "tidemark_cost_usd_total", "Cost of the calls, in US dollars."],
] as const;
const LAG_RESOLUTION_MS = 10;

/** The Prometheus metrics of this process, collected from construction until disposal. */
export class GatewayMetrics implements Disposable {
  readonly #registry = new Registry();
  readonly #subscriptions = new DisposableStack();
  readonly #eventLoopLag = monitorEventLoopDelay({ resolution: LAG_RESOLUTION_MS });

  constructor(engine: Engine) {
    this.#registerRunMetrics(engine);
    this.#registerUsageMetrics();
    this.#registerProcessMetrics();
  }

  async scrape(): Promise<Response> {
    // Sampling wakes an idle process, so it starts at the first scrape.
    this.#eventLoopLag.enable();
    const text = await this.#registry.metrics();
    this.#eventLoopLag.reset();
    return new Response(text, { headers: { "content-type": this.#registry.contentType } });
  }

  [Symbol.dispose](): void {
    this.#eventLoopLag.disable();
    this.#subscriptions.dispose();
  }

  #registerRunMetrics(engine: Engine): void {
    const runCounter = this.#createCounter("tidemark_runs_total", "Runs that have ended.", ["outcome"]);
    for (const outcome of OUTCOMES) runCounter.inc({ outcome }, 0);
    const turnDuration = new Histogram({
      name: "tidemark_turn_duration_seconds",
      help: "Time from the start of a turn to its outcome.",
      buckets: TURN_BUCKETS_SECONDS,
      registers: [this.#registry],
    });
    this.#subscriptions.defer(
      onRunFinished(engine, ({ outcome, durationMs }) => {
        runCounter.inc({ outcome });
        if (durationMs !== undefined) turnDuration.observe(durationMs / 1000);
      }),
    );
    const compactionCounter = this.#createCounter("tidemark_compactions_total", "Compactions that were stored.");
    this.#subscriptions.defer(
      engine.on((event, isRemote) => {
        if (!isRemote && event.type === "session" && event.change === "compact") compactionCounter.inc();
      }),
    );
    this.#addGauge("tidemark_inbox_messages", "Acknowledged messages without an outcome.", () =>
      engine.chat.getBacklogCount(),
    );
    this.#addGauge(
      "tidemark_outbox_messages",
      "Undelivered messages.",
      async () => (await engine.outbox.list()).length,
    );
  }

  #registerUsageMetrics(): void {
    for (const [field, name, help] of USAGE_COUNTERS) {
      const counter = this.#createCounter(name, help, ["agent", "purpose"]);
      this.#subscribe<ModelCall>(MODEL_CALL_CHANNEL, ({ agentId, purpose, [field]: value }) => {
        // The value comes from a provider. `inc` throws if it is negative or infinite, which would end the process.
        if (Number.isFinite(value) && value >= 0) counter.inc({ agent: agentId, purpose }, value);
      });
    }
  }

  /** `collectDefaultMetrics` would sample from the start, and its event loop lag includes the sampling interval. */
  #registerProcessMetrics(): void {
    const registers = [this.#registry];
    const { version } = manifest;
    new Gauge({ name: "tidemark_build_info", help: "The running version.", labelNames: ["version"], registers }).set(
      { version },
      1,
    );
    const connectionGauge = new Gauge({
      name: "tidemark_connections",
      help: "Open HTTP and WebSocket connections.",
      registers,
    });
    this.#subscribe<{ socket: Socket }>("net.server.socket", ({ socket }) => {
      connectionGauge.inc();
      socket.once("close", () => connectionGauge.dec());
    });
    const lag = this.#eventLoopLag;
    const toLagSeconds = (nanoseconds: number): number => Math.max(0, nanoseconds - LAG_RESOLUTION_MS * 1e6) / 1e9;
    this.#addGauge("nodejs_eventloop_lag_p99_seconds", "Event loop lag at p99 since the last scrape.", () =>
      toLagSeconds(lag.percentile(99)),
    );
    this.#addGauge("nodejs_eventloop_lag_max_seconds", "Maximum event loop lag since the last scrape.", () =>
      toLagSeconds(lag.max),
    );
    this.#addGauge(
      "nodejs_heap_size_used_bytes",
      "Used heap of the main thread.",
      () => process.memoryUsage().heapUsed,
    );
    this.#addGauge("process_resident_memory_bytes", "Resident memory.", () => process.memoryUsage.rss());
    this.#addGauge("process_start_time_seconds", "Start time of the process.", () => performance.timeOrigin / 1000);
    // The listing includes its own descriptor.
    if (process.platform !== "win32")
      this.#addGauge("process_open_fds", "Open files and sockets.", () => readdirSync("/dev/fd").length - 1);
    new Counter({
      name: "process_cpu_seconds_total",
      help: "User and system CPU time.",
      registers,
      collect() {
        const { user, system } = process.cpuUsage();
        this.reset();
        this.inc((user + system) / 1e6);
      },
    });
  }

  #createCounter(name: string, help: string, labelNames: string[] = []): Counter<string> {
    return new Counter({ name, help, labelNames, registers: [this.#registry] });
  }

  #addGauge(name: string, help: string, readValue: () => number | Promise<number>): void {
    const collect = async (): Promise<void> => gauge.set(await readValue());
    const gauge: Gauge = new Gauge({ name, help, collect, registers: [this.#registry] });
  }

  #subscribe<Message>(channel: string, listener: (message: Message) => void): void {
    const untypedListener = listener as (message: unknown) => void;
    subscribe(channel, untypedListener);
    this.#subscriptions.defer(() => unsubscribe(channel, untypedListener));
  }
}
