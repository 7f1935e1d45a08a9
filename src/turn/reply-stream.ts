import type { Clock } from "../platform/clock.ts";
import type { RunEvent } from "../queue/events.ts";
import { isSilent } from "../sessions/silent-token.ts";

/** Each update carries the whole text, so one update per token would cost quadratic time. */
const MIN_UPDATE_INTERVAL_MS = 40;

/** Streams a reply as throttled events, withholding text that could still become the silent token. */
export class ReplyStream {
  readonly #clock: Clock;
  readonly #emitEvent: (event: RunEvent) => void;
  readonly #toVisibleText: (rawText: string) => string;
  #rawText = "";
  #sentText = "";
  #sentAt = Number.NEGATIVE_INFINITY;
  #cancelTimer?: () => void;
  #isSilent = false;
  #hasEnded = false;

  /** `toVisibleText` maps the text of the current model call to the text of the turn that may be sent. */
  constructor(clock: Clock, emitEvent: (event: RunEvent) => void, toVisibleText: (rawText: string) => string) {
    this.#toVisibleText = toVisibleText;
    this.#clock = clock;
    this.#emitEvent = emitEvent;
  }

  /** The unfiltered text of the current model call. */
  get rawText(): string {
    return this.#rawText;
  }

  update(rawText: string): void {
    this.#rawText = rawText;
    if (this.#cancelTimer || this.#hasEnded) return;
    const delayMs = this.#sentAt + MIN_UPDATE_INTERVAL_MS - this.#clock.getMonotonicTime();
    if (delayMs > 0) this.#cancelTimer = this.#clock.startTimer(delayMs, () => this.flush());
    else this.flush();
  }

  flush(text = this.#rawText && this.#toVisibleText(this.#rawText)): void {
    this.#cancelTimer?.();
    this.#cancelTimer = undefined;
    const wasSilent = this.#isSilent;
    this.#isSilent = !text && isSilent(this.#rawText);
    if (this.#isSilent && !wasSilent) this.#emitEvent({ type: "silent" });
    if (!text || text === this.#sentText) return;
    this.#sentText = text;
    this.#sentAt = this.#clock.getMonotonicTime();
    this.#emitEvent({ type: "text", text });
  }

  /** Emits the final `text` and ignores later updates. */
  end(text: string): void {
    this.flush(text);
    this.#hasEnded = true;
  }
}
