import { TidemarkError } from "../platform/error.ts";

/** Scripts depend on these values. The last two are what a shell reports for SIGINT and SIGTERM. */
export const EXIT_CODES = {
  ok: 0,
  failed: 1,
  usage: 2,
  unreachable: 3,
  unauthorized: 4,
  interrupted: 130,
  terminated: 143,
};

/** An error that determines the command's exit code. */
export class ExitError extends TidemarkError {
  readonly exitCode: number;

  constructor(exitCode: number, message: string) {
    super("invalid_request", message);
    this.exitCode = exitCode;
  }
}

export function createUsageError(message: string): ExitError {
  return new ExitError(EXIT_CODES.usage, message);
}

export async function getExitCode(error: unknown): Promise<number> {
  if (error instanceof ExitError) return error.exitCode;
  if (!(error instanceof TidemarkError)) return EXIT_CODES.failed;
  if (error.code === "unauthorized") return EXIT_CODES.unauthorized;
  return (await isConnectionLost(error)) ? EXIT_CODES.unreachable : EXIT_CODES.failed;
}

/** Imports the client lazily, so that a command without a socket does not pay its load time. */
export async function isConnectionLost(error: unknown): Promise<boolean> {
  return error instanceof (await import("../gateway/client.ts")).ConnectionLost;
}
