import { appendFileSync, existsSync, mkdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { describeError, getErrorCode } from "../../platform/error.ts";
import { parseObject } from "../../platform/record.ts";
import { replaceFile } from "../../storage/files/disk.ts";

export const HISTORY_SIZE = 500;
const MAX_ENTRY_LENGTH = 20_000;

/** The messages typed in earlier chats. Entries are appended, so concurrent chats do not overwrite each other. */
export class InputHistory {
  readonly #path: string;
  #hasWarned = false;

  constructor(stateDir: string) {
    this.#path = join(stateDir, "chat-history.jsonl");
  }

  /** Newest first. */
  async load(): Promise<string[]> {
    try {
      const lines = readFileSync(this.#path, "utf8").split("\n");
      const retainedLines = lines.slice(-HISTORY_SIZE - 1);
      if (lines.length > 2 * HISTORY_SIZE) await replaceFile(this.#path, retainedLines.join("\n"));
      const texts = retainedLines
        .map((line) => parseObject(line.trim())?.text)
        .filter((text) => typeof text === "string");
      return [...new Set(texts.reverse())];
    } catch (error) {
      if (getErrorCode(error) !== "ENOENT") this.#warnOnce(error);
      return [];
    }
  }

  /** As in a shell, a message with a leading space is not recorded. */
  add(text: string, key?: string): void {
    if (text.startsWith(" ") || text.length > MAX_ENTRY_LENGTH) return;
    try {
      mkdirSync(dirname(this.#path), { recursive: true, mode: 0o700 });
      appendFileSync(this.#path, `${JSON.stringify({ text, key })}\n`, { mode: 0o600 });
    } catch (error) {
      this.#warnOnce(error);
    }
  }

  /** Removes the entries of the sessions in `keys`. */
  async removeSessions(keys: string[]): Promise<void> {
    if (!existsSync(this.#path)) return;
    const lines = readFileSync(this.#path, "utf8").split("\n");
    const retainedLines = lines.filter((line) => !keys.includes(String(parseObject(line.trim())?.key)));
    if (retainedLines.length < lines.length) await replaceFile(this.#path, retainedLines.join("\n"));
  }

  #warnOnce(error: unknown): void {
    if (!this.#hasWarned) console.error(`Warning: cannot read or write the input history. ${describeError(error)}`);
    this.#hasWarned = true;
  }
}
