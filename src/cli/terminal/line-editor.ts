import {
  clearScreenDown,
  createInterface,
  emitKeypressEvents,
  type Interface,
  type Key,
  moveCursor,
} from "node:readline";
import { PassThrough } from "node:stream";
import type { Completion } from "../chat/completion.ts";
import { HISTORY_SIZE } from "./input-history.ts";
import { PasteBuffer } from "./paste-buffer.ts";

export interface EditorOptions {
  input: NodeJS.ReadStream;
  output: NodeJS.WriteStream;
  /** Newest first. */
  history: readonly string[];
  getCompletion(textBeforeCursor: string): Completion;
  onMessage(text: string): void;
  onInterrupt(): void;
}

const BRACKETED_PASTE = { on: "\u001b[?2004h", off: "\u001b[?2004l" };

/** An input line that stays below all printed output. Readline edits it, and this class filters its key events. */
export class LineEditor {
  readonly closed: Promise<void>;
  readonly #options: EditorOptions;
  readonly #keyStream = new PassThrough();
  readonly #readline: Interface;
  readonly #pasteBuffer = new PasteBuffer();
  #pendingPaste: string | undefined;
  #prompt = "> ";
  #partialLine = "";
  #isOpen = true;

  constructor(options: EditorOptions) {
    const { input, output, history } = options;
    this.#options = options;
    // Readline also calls this around Ctrl-Z, which restores the terminal's modes for the shell.
    const setRawMode = (isRaw: boolean): void => {
      input.setRawMode(isRaw);
      output.write(isRaw ? BRACKETED_PASTE.on : BRACKETED_PASTE.off);
    };
    this.#readline = createInterface({
      input: Object.assign(this.#keyStream, { setRawMode }),
      output,
      terminal: true,
      history: history.map((text) => this.#pasteBuffer.collapseText(text)),
      historySize: HISTORY_SIZE,
      removeHistoryDuplicates: true,
    });
    const onKey = (text: string | undefined, key: Key): void => this.#handleKeypress(text, key);
    emitKeypressEvents(input);
    input.on("keypress", onKey).once("end", () => this.close());
    this.#readline.on("SIGINT", options.onInterrupt);
    this.closed = new Promise((resolve) => {
      this.#readline.once("close", () => {
        this.#erasePrompt();
        this.#isOpen = false;
        input.off("keypress", onKey).pause();
        resolve();
      });
    });
  }

  setPrompt(prompt: string): void {
    this.#prompt = prompt;
    this.#drawPrompt();
  }

  /** Prints complete `lines`. `partialLine` is displayed above the prompt until a later call replaces it. */
  print(lines: string, partialLine: string = this.#partialLine): void {
    const { output } = this.#options;
    this.#partialLine = partialLine;
    if (!this.#isOpen) return void output.write(lines);
    output.cork();
    const rowCount = this.#erasePrompt();
    // Readline moves the cursor up by `rowCount` rows before it draws.
    output.write(lines + "\n".repeat(rowCount));
    this.#drawPrompt();
    output.uncork();
  }

  /** Clears the line. Returns whether it had any text. */
  clear(): boolean {
    if (!this.#isOpen || !this.#readline.line) return false;
    for (const name of ["e", "u"]) this.#readline.write(null, { ctrl: true, name });
    return true;
  }

  close(): void {
    if (this.#isOpen) this.#readline.close();
  }

  #handleKeypress(text: string | undefined, key: Key): void {
    const textBeforeCursor = this.#readline.line.slice(0, this.#readline.cursor);
    const label = key.name === "backspace" && this.#pasteBuffer.findTrailingLabel(textBeforeCursor);
    if (key.name === "paste-start") this.#pendingPaste = "";
    else if (key.name === "paste-end") this.#endPaste();
    else if (this.#pendingPaste !== undefined) this.#pendingPaste += key.sequence;
    else if (key.name === "return" || key.name === "enter") this.#submitLine(key);
    else if (key.name === "tab") this.#completeLine(textBeforeCursor);
    else if (label) for (const _ of label) this.#readline.write(null, { name: "backspace" });
    else this.#keyStream.emit("keypress", text, key);
  }

  #endPaste(): void {
    // Terminals paste a line break as a carriage return.
    const text = (this.#pendingPaste ?? "").replace(/\r\n?/g, "\n").replace(/\n$/, "");
    this.#pendingPaste = undefined;
    this.#readline.write(this.#pasteBuffer.collapseText(text));
  }

  #submitLine(key: Key): void {
    const message = this.#pasteBuffer.expandLabels(this.#readline.line);
    if (!message.trim()) return;
    // Redraw with a plain prompt, so that only the message remains in the scrollback.
    this.#drawPrompt("> ");
    this.#readline.write(null, { name: key.name });
    this.#drawPrompt();
    this.#options.onMessage(message);
  }

  #completeLine(textBeforeCursor: string): void {
    const { insert, choiceTable } = this.#options.getCompletion(textBeforeCursor);
    if (choiceTable) this.print(`${choiceTable}\n`);
    else this.#readline.write(insert);
  }

  #drawPrompt(prompt: string = this.#partialLine ? `${this.#partialLine}\n${this.#prompt}` : this.#prompt): void {
    if (!this.#isOpen) return;
    this.#readline.setPrompt(prompt);
    this.#readline.prompt(true);
  }

  /** Returns the number of rows that the cursor moved up. */
  #erasePrompt(): number {
    const { output } = this.#options;
    const { rows, cols } = this.#readline.getCursorPos();
    moveCursor(output, -cols, -rows);
    clearScreenDown(output);
    return rows;
  }
}
