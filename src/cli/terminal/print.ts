import { format } from "node:util";
import { sanitizeJson, sanitizeText } from "./sanitize.ts";

export function printJson(value: unknown): void {
  process.stdout.write(`${sanitizeJson(JSON.stringify(value, null, 2))}\n`);
}

/** Sanitizes all `console` output centrally, so that no command can omit it. `write` receives complete lines. */
export function installConsoleSanitizer(
  write: (text: string, stream: NodeJS.WriteStream) => void = (text, stream) => stream.write(text),
): void {
  const createWriter =
    (streamName: "stdout" | "stderr") =>
    (...values: unknown[]): void =>
      write(`${sanitizeText(format(...values))}\n`, process[streamName]);
  Object.assign(console, {
    log: createWriter("stdout"),
    info: createWriter("stdout"),
    warn: createWriter("stderr"),
    error: createWriter("stderr"),
  });
}
