import type { IncomingHttpHeaders, IncomingMessage } from "node:http";
import type { Context } from "hono";
import { createInputError, describeError } from "../../platform/error.ts";
import { findJsonLimitViolation, TooLargeError } from "../../platform/json-limits.ts";
import { LIMITS } from "../../platform/limits.ts";

export function getBearerToken(context: Context): string | undefined {
  return parseBearerToken(context.req.header("authorization"));
}

/** A webhook may also send its token in OpenClaw's header. */
export function getRequestToken(headers: IncomingHttpHeaders): string | undefined {
  return parseBearerToken(headers.authorization) ?? headers["x-openclaw-token"]?.toString();
}

function parseBearerToken(authorization = ""): string | undefined {
  return /^bearer +(\S.*)$/is.exec(authorization)?.[1];
}

/** Reads the Node stream directly, because wrapping it in a web stream adds about 10% to a turn. */
export async function readJsonBody(
  context: Context,
  maxBytes: number = LIMITS.payloadBytes,
  parse: (json: string) => unknown = JSON.parse,
): Promise<unknown> {
  const request: IncomingMessage = context.env.incoming;
  const createTooLargeError = (): Error => new TooLargeError("The body", maxBytes);
  if (Number(request.headers["content-length"]) > maxBytes) throw createTooLargeError();
  const chunks: Buffer[] = [];
  let byteCount = 0;
  for await (const chunk of request.iterator({ destroyOnReturn: false })) {
    byteCount += chunk.length;
    if (byteCount > maxBytes) throw createTooLargeError();
    chunks.push(chunk);
  }
  const json = Buffer.concat(chunks).toString().trim() || "{}";
  const violation = findJsonLimitViolation(json, LIMITS.jsonDepth, LIMITS.jsonValues);
  if (violation) throw createInputError(`The body ${violation}.`);
  try {
    return parse(json);
  } catch (error) {
    throw createInputError(`The body is not JSON: ${describeError(error)}`);
  }
}
