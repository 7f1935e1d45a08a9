import { createInterface } from "node:readline/promises";
import { createInputError } from "../../platform/error.ts";
import { createUsageError, EXIT_CODES, ExitError } from "../exit.ts";
import { sanitizeText } from "./sanitize.ts";

/** Throws unless the user answers yes. `flag` is the option that skips the question. */
export async function requireConfirmation(question: string, flag: string): Promise<void> {
  if (!process.stdin.isTTY)
    throw createUsageError(`${question} Standard input is not a terminal, so pass ${flag} to confirm.`);
  const terminal = createInterface({ input: process.stdin, output: process.stderr });
  const answer = await terminal.question(`${sanitizeText(question)} [y/N] `).catch(() => undefined);
  terminal.close();
  if (answer === undefined) throw new ExitError(EXIT_CODES.interrupted, "\nNothing was changed.");
  if (!/^y(es)?$/i.test(answer.trim())) throw createInputError("Nothing was changed.");
}
