export type ErrorCode =
  | "aborted"
  | "internal"
  | "invalid_config"
  | "invalid_request"
  | "unauthorized"
  | "queue_full"
  | "session_busy"
  | "state_in_use"
  | "storage_failed"
  | "unavailable";

/** An expected failure. Its message names the cause and, where there is one, the next step. */
export class TidemarkError extends Error {
  override readonly name = "TidemarkError";
  readonly code: ErrorCode;

  constructor(code: ErrorCode, message: string, options?: ErrorOptions) {
    super(message, options);
    this.code = code;
  }
}

export function createInputError(message: string): TidemarkError {
  return new TidemarkError("invalid_request", message);
}

/** Data of a newer format is rejected, because reading could misinterpret it and writing could corrupt it. */
export function createNewerFormatError(subject: string, version: number, maxVersion: number): TidemarkError {
  const message = `${subject} has format ${version}, which is newer than this Tidemark's ${maxVersion}. Upgrade to open it.`;
  return new TidemarkError("storage_failed", message);
}

export function describeError(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

/** The `code` of a system error or a `TidemarkError`, such as `ENOENT`. */
export function getErrorCode(error: unknown): string | undefined {
  return error instanceof Error && "code" in error ? String(error.code) : undefined;
}
