import { readFileSync, statSync } from "node:fs";
import { parse } from "node:path";
import { describeIssues } from "../config/values.ts";
import { deriveUuid } from "../platform/derive-uuid.ts";
import { createInputError, describeError } from "../platform/error.ts";
import { parseExactJson } from "../platform/exact-json.ts";
import { findJsonLimitViolation, TooLargeError } from "../platform/json-limits.ts";
import { LIMITS } from "../platform/limits.ts";
import { decodeUtf8 } from "../platform/text.ts";
import { readChunks } from "../storage/files/transcripts/read-chunks.ts";
import { checkMessage } from "../transcript/check-message.ts";
import { type Entry, FORMAT_VERSION } from "../transcript/entry.ts";
import { omitEmptyFields } from "../transcript/extra-fields.ts";
import { formatLine } from "../transcript/line.ts";
import { openAiMessagesSchema } from "../transcript/openai.ts";
import { formatNameList, getFields } from "./lenient-fields.ts";
import type { Source } from "./source.ts";

/** Reads OpenAI chat messages or AI SDK UI messages, from a JSON array or the `messages` field of a request. */
export function readMessageList(path: string): Source | undefined {
  const json = readJson(path);
  const rawMessages = Array.isArray(json) ? json : getFields(json).messages;
  if (!Array.isArray(rawMessages)) return undefined;
  const { data, error } = openAiMessagesSchema.safeParse(rawMessages);
  if (error)
    throw createInputError(`${path} is not a list of OpenAI-style messages. ${describeIssues(error.issues)[0]}`);
  if (data.messages.length === 0) throw createInputError(`${path} has no messages to import.`);
  for (const [index, message] of data.messages.entries()) {
    try {
      checkMessage(message);
    } catch (error) {
      throw createInputError(`${path} cannot be imported, because of message ${index + 1}. ${describeError(error)}`);
    }
  }

  // The messages have no timestamps or ids. Both are derived from the file, so a repeated import is idempotent.
  const endedAt = Math.floor(statSync(path).mtimeMs);
  const timestamp = new Date(endedAt).toISOString();
  const header = { type: "session", version: FORMAT_VERSION, id: deriveUuid(rawMessages), timestamp } as const;
  // System messages and other request fields go into a custom entry, which is excluded from the prompt.
  const { messages: _, ...otherFields } = Array.isArray(json) ? {} : getFields(json);
  const fields = omitEmptyFields(otherFields);
  const preamble = omitEmptyFields({ system: data.system, fields });
  const rootId = preamble ? "m0" : null;
  const entries = data.messages.map((message, index): Entry => {
    const position = { id: `m${index + 1}`, parentId: index > 0 ? `m${index}` : rootId, timestamp };
    return { type: "message", ...position, message: { ...message, timestamp: endedAt } };
  });
  if (rootId)
    entries.unshift({
      type: "custom",
      customType: "tidemark.import",
      id: rootId,
      parentId: null,
      timestamp,
      data: preamble,
    });
  const readBody = (): Buffer[] => entries.map((entry) => Buffer.from(formatLine(entry)));
  const label = parse(path).name;
  const name = `imported-${label.toLowerCase().replace(/[^\p{L}\p{N}]+/gu, "-")}`;
  return {
    format: "openai",
    sessions: [{ name, fields: { label, updatedAt: endedAt }, transcripts: [{ header, endedAt, readBody }] }],
    leftOut: [
      ...(data.system
        ? [
            "The system messages, which are stored but not sent to the model. Put what should still hold into the workspace's AGENTS.md.",
          ]
        : []),
      ...formatNameList(
        "Fields beside messages, which are stored but not sent to the model",
        Object.keys(fields ?? {}),
      ),
    ],
  };
}

function readJson(path: string): unknown {
  // Reject a non-JSON file without reading all of it.
  const [firstChunk] = readChunks(path);
  if (!/^\s*[[{/]/.test(String(firstChunk))) return undefined;
  if (statSync(path).size > LIMITS.lineBytes)
    throw new TooLargeError(`${path}, which has no session header,`, LIMITS.lineBytes);
  try {
    const json = decodeUtf8(readFileSync(path));
    const limitViolation = findJsonLimitViolation(json, LIMITS.jsonDepth);
    if (limitViolation) throw new Error(`it ${limitViolation}`);
    return parseExactJson(json);
  } catch (error) {
    throw createInputError(`${path} is neither a transcript with a session header nor JSON: ${describeError(error)}`);
  }
}
