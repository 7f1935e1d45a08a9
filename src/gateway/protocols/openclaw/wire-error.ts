import { describeError, TidemarkError } from "../../../platform/error.ts";
import { TooLargeError } from "../../../platform/json-limits.ts";
import type { Log } from "../../../platform/log.ts";
import { isShutdown, RunAbortedError } from "../../../queue/run-outcome.ts";
import { HTTP_STATUS, type WireError } from "./protocol.ts";

/** Converts `error` for a client. An unexpected error is also logged, with its stack. */
export function toWireError(
  error: unknown,
  log: Log,
): { error: WireError; status: (typeof HTTP_STATUS)[keyof typeof HTTP_STATUS] | 413 } {
  const isExpected = error instanceof TidemarkError || error instanceof RunAbortedError;
  if (!isExpected) log.error({ err: error }, "A request failed.");
  const code =
    error instanceof TidemarkError
      ? error.code
      : isShutdown(error)
        ? "unavailable"
        : isExpected
          ? "aborted"
          : "internal";
  const status = error instanceof TooLargeError ? 413 : HTTP_STATUS[code];
  const isClientError = code === "invalid_request" || code === "unauthorized";
  const details = { code: code.toUpperCase() };
  const message = describeError(error);
  return {
    status,
    error: isClientError
      ? { code: "INVALID_REQUEST", message, details }
      : { code: "UNAVAILABLE", message, details, retryable: true },
  };
}
