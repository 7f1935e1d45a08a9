import type { OutboxRef } from "../engine/delivery/outbox.ts";
import type { RunEvent } from "../queue/events.ts";
import type { Address } from "../storage/input.ts";

/** Telegram shows "typing" for 5 s, and allows one message per second, or 20 per minute in a group. */
const TYPING_INTERVAL_MS = 4000;
const DRAFT_INTERVAL_MS = { direct: 1000, shared: 3000 };
const UNSCHEDULED = Number.POSITIVE_INFINITY;

/** Schedules the typing indicator and draft updates of one run. */
export class Preview {
  readonly run: OutboxRef;
  readonly address: Address;
  /** `ended` lasts until the reply, if there is one, is in the outbox. */
  phase: "open" | "ended" | "settled" = "open";
  nextTypingAt = UNSCHEDULED;
  nextDraftAt = UNSCHEDULED;
  /** The text of the displayed draft, which is limited to the first message part. */
  displayedText = "";
  #text = "";

  constructor(run: OutboxRef, address: Address) {
    this.run = run;
    this.address = address;
  }

  handleEvent(event: RunEvent, now: number): void {
    if (event.type === "end") this.end("ended");
    if (this.phase !== "open") return;
    if (event.type === "silent") this.nextTypingAt = UNSCHEDULED;
    else if (this.nextTypingAt === UNSCHEDULED) this.nextTypingAt = now;
    if (event.type !== "text") return;
    this.#text = event.text;
    // The first draft is delayed too, so that a fast reply needs only one message.
    this.nextDraftAt = Math.min(
      this.nextDraftAt,
      now + DRAFT_INTERVAL_MS[this.address.chatType === "direct" ? "direct" : "shared"],
    );
  }

  end(phase: "ended" | "settled"): void {
    if (this.phase !== "settled") this.phase = phase;
    this.nextTypingAt = UNSCHEDULED;
    this.nextDraftAt = UNSCHEDULED;
  }

  consumeTypingTick(now: number): boolean {
    if (this.nextTypingAt > now) return false;
    this.nextTypingAt = now + TYPING_INTERVAL_MS;
    return true;
  }

  consumeDraftText(): string {
    this.nextDraftAt = UNSCHEDULED;
    return this.#text;
  }
}
