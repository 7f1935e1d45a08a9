import { sanitizeText } from "../terminal/sanitize.ts";
import { applyStyle } from "../terminal/table.ts";
import { wrapLine } from "../terminal/width.ts";

/** The output for streamed text. */
export interface ReplyView {
  /** Whether a reply is displayed incrementally instead of once it is final. */
  readonly isStreaming: boolean;
  /** The kind "aside" is for reasoning and notices. */
  write(text: string, kind: "reply" | "aside"): void;
  endLine(): void;
}

/** The view for a single message or a script. Only replies go to standard output. */
export function createPlainView(): ReplyView {
  let currentStream: NodeJS.WriteStream | undefined;
  const endLine = (): void => {
    currentStream?.write("\n");
    currentStream = undefined;
  };
  // A signal can end the command in the middle of a line.
  process.once("exit", endLine);
  return {
    isStreaming: Boolean(process.stdout.isTTY),
    endLine,
    write(text, kind) {
      const stream = kind === "reply" ? process.stdout : process.stderr;
      if (stream !== currentStream) endLine();
      currentStream = stream;
      stream.write(sanitizeText(text));
    },
  };
}

/** Code and URLs of up to this many rows are wrapped by the terminal, so that they can be copied intact. */
const MAX_UNWRAPPED_ROWS = 8;

/** The view for an interactive chat. Prints complete rows once, and redraws only the last row as it grows. */
export function createWrappingView(
  print: (lines: string, partialLine: string) => void,
  getColumnCount: () => number,
): ReplyView {
  let partialLine = "";
  let currentKind = "reply";
  let isCode = false;
  const applyKindStyle = (text: string): string =>
    applyStyle({ text, style: currentKind === "aside" ? "dim" : undefined });
  const wrapToRows = (line: string): string[] => {
    const width = getColumnCount() - 1;
    const maxWordWidth = MAX_UNWRAPPED_ROWS * width;
    return wrapLine(line, isCode ? maxWordWidth : width, maxWordWidth);
  };
  const appendText = (text: string): void => {
    const lines = (partialLine + text).split("\n");
    const rows = lines.flatMap((line, index) => {
      if (index < lines.length - 1 && /^\s*```[^`]*$/.test(line)) isCode = !isCode;
      return wrapToRows(line);
    });
    partialLine = rows.pop() ?? "";
    print(rows.map((row) => `${applyKindStyle(row)}\n`).join(""), applyKindStyle(partialLine));
  };
  const endLine = (): void => {
    if (partialLine) appendText("\n");
    isCode = false;
  };
  return {
    isStreaming: true,
    endLine,
    write(text, kind) {
      if (kind !== currentKind) endLine();
      currentKind = kind;
      appendText(sanitizeText(text));
    },
  };
}
