import { parseExactJson } from "../platform/exact-json.ts";
import { findJsonLimitViolation } from "../platform/json-limits.ts";
import { LIMITS } from "../platform/limits.ts";
import { isRecord, parseObject } from "../platform/record.ts";
import type { Entry, Header } from "./entry.ts";
import { isReduced } from "./reduced-entry.ts";
import { parseToolArguments } from "./tool-arguments.ts";

type Fields = Record<string, unknown>;

/** Returns undefined for a line that is blank, torn, has no `type`, or exceeds `lineDepth` or `lineValues`. */
export function parseLine(line: string): Fields | undefined {
  if (findJsonLimitViolation(line, LIMITS.lineDepth, LIMITS.lineValues)) return undefined;
  // `trim` also removes a byte-order mark.
  const fields = parseObject(line.trim());
  if (typeof fields?.type !== "string") return undefined;
  restoreRoundedArguments(fields, line);
  return fields;
}

function getBlocks(fields: unknown): unknown[] {
  const message = isRecord(fields) ? fields.message : undefined;
  return isRecord(message) && Array.isArray(message.content) ? message.content : [];
}

function hasUnsafeInteger(value: unknown): boolean {
  if (typeof value === "number") return Math.abs(value) > Number.MAX_SAFE_INTEGER;
  return typeof value === "object" && value !== null && Object.values(value).some(hasUnsafeInteger);
}

/** Another program's transcript can have a large integer in `arguments` and no `argumentsJson`. */
function restoreRoundedArguments(fields: Fields, line: string): void {
  let exactBlocks: unknown[] | undefined;
  for (const [index, block] of getBlocks(fields).entries()) {
    if (!isRecord(block) || block.argumentsJson || !hasUnsafeInteger(block.arguments)) continue;
    exactBlocks ??= getBlocks(parseExactJson(line.trim()));
    Object.assign(block, parseToolArguments(JSON.stringify((exactBlocks[index] as Fields).arguments)));
  }
}

export function formatLine(item: Header | Entry): string {
  if (item.type !== "session" && isReduced(item))
    throw new Error(`Entry ${item.id} is reduced and cannot be written: call restoreEntry() first.`);
  if (item.type !== "other") return `${JSON.stringify(item)}\n`;
  return `${JSON.stringify({ ...item.fields, id: item.id, parentId: item.parentId })}\n`;
}

export function toHeader(fields: Fields | undefined): Header | undefined {
  return fields?.type === "session" && typeof fields.id === "string" ? (fields as unknown as Header) : undefined;
}

/**
 * Converts a line of any format to a format 3 entry. Format 1 has no ids and needs `position`, counted from the header
 * as 0. A malformed entry becomes an `OtherEntry`, which keeps the tree connected.
 */
export function toEntry(line: Fields, position?: number): Entry | undefined {
  const fields = position === undefined ? line : addPositionIds(line, position);
  const { id, type, message } = fields;
  if (type === "session" || typeof id !== "string") return undefined;
  if (isRecord(message) && message.role === "hookMessage") message.role = "custom";
  if (typeof fields.parentId !== "string") fields.parentId = null;
  if (hasValidShape(fields)) return fields as unknown as Entry;
  return { type: "other", id, parentId: fields.parentId as string | null, timestamp: String(fields.timestamp), fields };
}

/** The id of the format 1 entry at `position`. */
export function formatPositionId(position: number): string {
  return position.toString(16).padStart(8, "0");
}

function addPositionIds({ firstKeptEntryIndex, ...fields }: Fields, position: number): Fields {
  const firstKeptField = typeof firstKeptEntryIndex === "number" && {
    firstKeptEntryId: formatPositionId(firstKeptEntryIndex),
  };
  return {
    ...fields,
    ...firstKeptField,
    id: formatPositionId(position),
    parentId: position > 1 ? formatPositionId(position - 1) : null,
  };
}

function hasValidShape(fields: Fields): boolean {
  switch (fields.type) {
    case "message":
      return isMessage(fields.message);
    case "custom_message":
      return isContent(fields.content);
    case "custom":
      return typeof fields.customType === "string";
    case "compaction":
    case "branch_summary":
      return typeof fields.summary === "string";
    case "context_edit":
      return fields.replacement === null || (isRecord(fields.replacement) && isContent(fields.replacement.content));
    default:
      return false;
  }
}

function isMessage(message: unknown): boolean {
  if (!isRecord(message)) return false;
  switch (message.role) {
    case "user":
    case "custom":
      return isContent(message.content);
    case "assistant":
    case "toolResult":
      if (typeof message.content === "string") message.content = [{ type: "text", text: message.content }];
      return isContent(message.content);
    case "bashExecution":
      return typeof message.command === "string";
    default:
      return false;
  }
}

const REQUIRED_BLOCK_FIELDS = new Map([
  ["text", "text"],
  ["thinking", "thinking"],
  ["image", "data"],
  ["toolCall", "id"],
]);

function isContent(content: unknown): boolean {
  const isBlock = (block: unknown): boolean =>
    isRecord(block) && typeof block[REQUIRED_BLOCK_FIELDS.get(String(block.type)) ?? "type"] === "string";
  return typeof content === "string" || (Array.isArray(content) && content.every(isBlock));
}
