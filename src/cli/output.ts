import { createWriteStream } from "node:fs";
import { pipeline } from "node:stream/promises";
import { createInputError, describeError, TidemarkError } from "../platform/error.ts";
import type { Log } from "../platform/log.ts";

/** Writes to a new file with mode 0600, or through `sanitize` to standard output if `path` is undefined. */
export async function writeOutput(
  path: string | undefined,
  chunks: AsyncIterable<string> | Iterable<string>,
  sanitize: (text: string) => string,
): Promise<void> {
  const source = (async function* () {
    for await (const chunk of chunks) yield path ? chunk : sanitize(chunk);
  })();
  // Read the first chunk before creating the file, so that a rejected request leaves no file.
  const firstChunk = await source.next();
  const yieldChunks = async function* (): AsyncGenerator<string> {
    if (!firstChunk.done) yield firstChunk.value;
    yield* source;
  };
  try {
    await pipeline(yieldChunks, path ? createWriteStream(path, { flags: "wx", mode: 0o600 }) : process.stdout, {
      end: Boolean(path),
    });
  } catch (error) {
    throw error instanceof TidemarkError
      ? error
      : createInputError(`Cannot write ${path ?? "the output"}: ${describeError(error)}`);
  }
}

/** The log of a command. It omits a run's failure, which reaches the user as the run's outcome. */
export const warningLog: Log = {
  info: () => {},
  warn: (_fields, message) => console.error(`Warning: ${message}`),
  error: (fields, message) => fields.runId ?? warningLog.warn(fields, message),
};
