import type { IncomingHttpHeaders } from "node:http";
import { validateInput } from "../../../config/values.ts";
import { createInputError } from "../../../platform/error.ts";
import { callerIdSchema } from "../../../sessions/caller.ts";

export interface HeaderOptions {
  agentId?: string;
  user?: string;
  conversation?: string;
  runId?: string;
  isRetry: boolean;
}

const CONVERSATION_HINT = "Send the conversation id in x-tidemark-conversation and the user id in the user field.";
const HINTS_BY_HEADER = new Map([
  // A full session key would give any holder of a chat key access to every session, including the owner's.
  ["x-openclaw-session-key", CONVERSATION_HINT],
  ["x-tidemark-session", CONVERSATION_HINT],
  ["x-openclaw-model", 'Give an agent that model in the config, and send the model "tidemark/<agent>".'],
]);

/** Rejects any unsupported `x-openclaw-*` or `x-tidemark-*` header instead of ignoring it. */
export function parseHeaderOptions(headers: IncomingHttpHeaders, userHeader: string | undefined): HeaderOptions {
  const unusedHeaders = new Set(
    Object.keys(headers).filter((name) => /^x-(openclaw|tidemark)-/.test(name) && headers[name]),
  );
  const readHeader = (name = ""): string | undefined => {
    unusedHeaders.delete(name.toLowerCase());
    const value = headers[name.toLowerCase()];
    return value ? validateInput(callerIdSchema, value, `${name} header`) : undefined;
  };
  const options = {
    agentId: readHeader("x-openclaw-agent-id"),
    user: readHeader(userHeader),
    conversation: readHeader("x-tidemark-conversation"),
    runId: readHeader("idempotency-key"),
    isRetry: Number(headers["x-stainless-retry-count"]) > 0,
  };
  const [name] = unusedHeaders;
  if (name) throw createInputError(`The header ${name} is not supported. ${HINTS_BY_HEADER.get(name) ?? "Remove it."}`);
  return options;
}
