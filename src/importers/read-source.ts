import { existsSync, statSync } from "node:fs";
import { createInputError, describeError, getErrorCode, TidemarkError } from "../platform/error.ts";
import { formatNameList } from "./lenient-fields.ts";
import { isOpenClaw, readOpenClaw } from "./openclaw/read-openclaw.ts";
import { readMessageList } from "./read-message-list.ts";
import { readPiDirectory, readPiFile } from "./read-pi.ts";
import type { Source } from "./source.ts";
import { SourceDirectory } from "./source-directory.ts";

/** Detects the format from the content. An invalid source throws here, before anything is written. */
export function readSource(path: string): Source {
  if (!existsSync(path)) throw createInputError(`${path} does not exist.`);
  try {
    const stats = statSync(path);
    const source = stats.isDirectory()
      ? readDirectory(path)
      : stats.isFile() && (readPiFile(path) ?? readMessageList(path));
    if (source) return source;
  } catch (error) {
    if (error instanceof TidemarkError || !getErrorCode(error)) throw error;
    throw createInputError(`Cannot read ${path}: ${describeError(error)}`);
  }
  throw createInputError(
    `${path} is not an OpenClaw state directory, a pi transcript or a directory of them, or a JSON list of OpenAI-style messages.`,
  );
}

function readDirectory(path: string): Source | undefined {
  const directory = new SourceDirectory(path);
  if (directory.resolvePath("journal.sqlite"))
    throw createInputError(
      `${path} is a Tidemark state directory. Set TIDEMARK_STATE_DIR to it, or set storage.url to import it into Postgres.`,
    );
  // Reading this directory as pi transcripts would give every user's session to the owner.
  if (directory.resolvePath("sessions.json"))
    throw createInputError(
      `${path} is only a part of an OpenClaw state directory. Pass the directory that contains agents/.`,
    );
  const source = isOpenClaw(directory) ? readOpenClaw(directory) : readPiDirectory(directory);
  source?.leftOut.push(...formatNameList("Symlinks that point outside the source", [...directory.rejectedLinks]));
  return source;
}
