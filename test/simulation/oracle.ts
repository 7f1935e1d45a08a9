import type { Outcome } from "../../src/storage/input.ts";

/** A client that sends to one session, one message at a time, and retries each until it is acknowledged. */
export interface Sender {
  name: string;
  transport: "owner" | "channel" | "api";
  key: string;
  /** The audience of the session. */
  audience: string;
  chatId?: string;
}

export const MAIN_KEY = "agent:main:main";
export const GROUP_KEY = "agent:main:sim:group:club";

export const SENDERS: readonly Sender[] = [
  { name: "owner", transport: "owner", key: MAIN_KEY, audience: "owner" },
  { name: "owner", transport: "owner", key: "agent:main:side", audience: "owner" },
  { name: "owner", transport: "channel", key: MAIN_KEY, audience: "owner", chatId: "owner" },
  { name: "a", transport: "channel", key: "agent:main:sim:direct:a", audience: "a", chatId: "a" },
  { name: "b", transport: "channel", key: "agent:main:sim:direct:b", audience: "b", chatId: "b" },
  { name: "a", transport: "channel", key: GROUP_KEY, audience: "club", chatId: "club" },
  { name: "owner", transport: "channel", key: GROUP_KEY, audience: "club", chatId: "club" },
  { name: "p", transport: "api", key: "agent:main:library-user:p:topic:c", audience: "p" },
];

/** Every text contains a marker such as `<club-12>`: its audience and a sequence number. */
export function extractMarkers(text: string): string[] {
  return text.match(/<[a-z]+-\d+>/g) ?? [];
}

export function getMarkerAudience(marker: string): string {
  return marker.slice(1, marker.indexOf("-"));
}

export interface SentMessage {
  sender: Sender;
  marker: string;
  text: string;
  /** Whether the marker is expected in the history. False for most commands. */
  isMessage: boolean;
  /** Set if an API caller sends the result of this tool call. */
  toolCall?: { id: string; name: string };
  /** Wall-clock time. */
  createdAt: number;
  /** Positions in the total order of all first attempts and acknowledgements. */
  firstAttemptSequence?: number;
  ackSequence?: number;
  runId?: string;
}

/** The reference model of the engine's state: everything that clients have sent and observed. */
export class Oracle {
  readonly messages: SentMessage[] = [];
  /** The first observed outcome of each run id. */
  readonly outcomes = new Map<string, Outcome>();
  readonly deliveries: { chatId: string; id: string; text: string }[] = [];
  readonly jobs: { id: string; marker: string; chatId: string }[] = [];
  /** The number of requested resets of each key. */
  readonly resetCounts = new Map<string, number>();
  /** The latest turn request for each marker. */
  readonly requestsByMarker = new Map<string, { markers: string[]; tokenCount: number }>();
  readonly violations: string[] = [];
  /** The main session's label from the last external edit. Undefined if a later edit may have reverted it. */
  expectedLabel?: string;
  /** The highest wall-clock time before any clock jump. */
  maxWallClockMs = 0;
  #sequence = 0;

  nextSequence(): number {
    return ++this.#sequence;
  }

  createMarker(audience: string): string {
    return `<${audience}-${this.nextSequence()}>`;
  }

  expect(condition: unknown, violation: string): void {
    if (!condition) this.violations.push(violation);
  }

  recordResetRequest(key: string): void {
    this.resetCounts.set(key, (this.resetCounts.get(key) ?? 0) + 1);
  }

  recordOutcome(runId: string, outcome: Outcome): void {
    const firstOutcome = this.outcomes.get(runId) ?? outcome;
    this.outcomes.set(runId, firstOutcome);
    const [expected, actual] = [firstOutcome, outcome].map((item) =>
      item.kind === "replied" ? `"${item.text}"` : item.kind,
    );
    this.expect(expected === actual, `Run ${runId} has two outcomes: ${expected}, then ${actual}.`);
  }
}
