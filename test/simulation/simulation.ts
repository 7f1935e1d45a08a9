import { type Config, parseConfig } from "../../src/config/config.ts";
import { type Gateway, startGateway } from "./gateway.ts";
import type { Machine } from "./machine.ts";
import { Oracle, SENDERS, type Sender, type SentMessage } from "./oracle.ts";
import { createProvider } from "./provider.ts";
import { sendMessage } from "./send-message.ts";

/** Restarts the gateway after each crash, and retries each sender's messages until they are acknowledged. */
export class Simulation {
  readonly machine: Machine;
  readonly oracle = new Oracle();
  readonly config: Config;
  /** Some runs have few senders, so that their sessions grow long. */
  readonly senders: Sender[];
  /** Undefined while the process starts. */
  gateway?: Gateway;
  /** When true, the provider injects no more faults, and startup must succeed. */
  isFaultFree = false;
  isSummaryHung = false;
  readonly #provider: ReturnType<typeof createProvider>;
  readonly #activeSenders = new Set<Sender>();

  constructor(machine: Machine) {
    const { random, root } = machine;
    this.machine = machine;
    this.senders = [...new Set(Array.from({ length: random.pick(1, 2, 3, 8) }, () => random.pick(...SENDERS)))];
    this.#provider = createProvider(machine, this.oracle, this);
    const settings = {
      session: {
        owners: ["sim:owner"],
        reset: { mode: random.pick("off", "off", "daily") },
        maintenance: { mode: random.pick("warn", "enforce"), pruneAfter: "12h", resetArchiveRetention: false },
      },
      messages: { queue: { mode: random.pick("followup", "followup", "steer", "collect", "interrupt") } },
      agents: { defaults: { compaction: { truncateAfterCompaction: random.nextBoolean(0.5) } } },
      cron: { sessionRetention: "1h" },
    };
    machine.appendTrace(JSON.stringify(settings));
    this.config = parseConfig(settings, root);
  }

  /** A failed startup halts the machine, and `advanceTime` then starts the process again. */
  startProcess(): void {
    const { machine } = this;
    this.gateway = undefined;
    this.#activeSenders.clear();
    startGateway(machine, this.oracle, this.config, this.#provider).then(
      (gateway) => {
        this.gateway = gateway;
        for (const sender of this.senders) void this.#sendPendingMessages(sender, gateway);
      },
      (error) => {
        machine.appendTrace(`Startup failed: ${error.message}`);
        this.oracle.expect(
          !this.isFaultFree || error.message.includes("simulated"),
          `Gateway startup failed without an injected fault: ${error.message}`,
        );
        machine.halt();
      },
    );
  }

  /** Advances virtual time by `durationMs`, rebooting after each crash. */
  async advanceTime(durationMs: number, isDone = () => false): Promise<void> {
    const { machine } = this;
    const { loop, random } = machine;
    const deadlineMs = loop.elapsedMs + durationMs;
    do {
      await loop.run(deadlineMs - loop.elapsedMs, isDone);
      if (!loop.isHalted) return;
      machine.reboot(this.isFaultFree || random.nextBoolean(0.5));
      this.startProcess();
    } while (loop.elapsedMs < deadlineMs || loop.isHalted);
  }

  enqueueMessage(
    sender: Sender,
    buildText: (marker: string) => string,
    overrides: Partial<SentMessage> = {},
  ): SentMessage {
    const marker = this.oracle.createMarker(sender.audience);
    const message: SentMessage = {
      sender,
      marker,
      text: buildText(marker),
      isMessage: true,
      createdAt: this.machine.loop.now,
      ...overrides,
    };
    this.oracle.messages.push(message);
    if (this.gateway) void this.#sendPendingMessages(sender, this.gateway);
    return message;
  }

  async #sendPendingMessages(sender: Sender, gateway: Gateway): Promise<void> {
    const { oracle, machine } = this;
    if (this.#activeSenders.has(sender)) return;
    this.#activeSenders.add(sender);
    const findUnacknowledged = () =>
      oracle.messages.find((message) => message.sender === sender && !message.ackSequence);
    for (let message = findUnacknowledged(); message && !machine.loop.isHalted; message = findUnacknowledged()) {
      message.firstAttemptSequence ??= oracle.nextSequence();
      machine.appendTrace(`send ${message.marker} in ${sender.key}: ${message.text.slice(0, 30)}`);
      try {
        const runId = await sendMessage(gateway, message);
        if (machine.loop.isHalted) return;
        machine.appendTrace(`acknowledged ${message.marker} as ${runId}`);
        Object.assign(message, { runId, ackSequence: oracle.nextSequence() });
      } catch (error) {
        machine.appendTrace(`rejected ${message.marker}: ${error.message}`);
        await machine.loop.sleep(500);
      }
    }
    this.#activeSenders.delete(sender);
  }
}
