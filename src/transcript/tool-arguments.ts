import { hasLongNumber, parseExactJson } from "../platform/exact-json.ts";
import { parseObject } from "../platform/record.ts";
import type { Message, ToolCall } from "./message.ts";

/**
 * `argumentsJson` is present only if the arguments have a number that a double cannot hold. It is a string, so it
 * passes unchanged through the inbox, the transcript, `structuredClone` and pi's own reader.
 */
export type ToolArguments = Pick<ToolCall, "arguments"> & { argumentsJson?: string };

const INTEGER_PATTERN = /^-?\d+$/;
const ROUND_INTEGER_PATTERN = /^-?\d{1,15}0*$/;

/**
 * In `arguments`, an integer that would be rounded is a string of its digits, since a rounded id names another record.
 * So is a number outside the range of a double. A long fraction is the nearest double.
 */
export function parseToolArguments(json: string): ToolArguments {
  const parsedArguments = parseObject(json) as ToolCall["arguments"] | undefined;
  // An interrupted model can leave invalid JSON, which must not make the whole history invalid.
  if (!parsedArguments) return { arguments: json.trim() ? { unparsed: json } : {} };
  if (!hasLongNumber(json)) return { arguments: parsedArguments };
  let hasInexactNumber = false;
  const args = parseExactJson(json, (source, roundedValue) => {
    hasInexactNumber = true;
    return !Number.isFinite(roundedValue) || (INTEGER_PATTERN.test(source) && !ROUND_INTEGER_PATTERN.test(source))
      ? source
      : roundedValue;
  }) as ToolCall["arguments"];
  return hasInexactNumber
    ? { arguments: args, argumentsJson: JSON.stringify(parseExactJson(json)) }
    : { arguments: args };
}

export function stringifyToolArguments(call: ToolArguments): string {
  return call.argumentsJson ?? JSON.stringify(call.arguments ?? {});
}

/** The arguments for a consumer that only serialises them: inexact numbers are `JSON.rawJSON` values. */
export function getExactArguments({ arguments: args, argumentsJson }: ToolArguments): ToolCall["arguments"] {
  return argumentsJson === undefined ? args : (parseExactJson(argumentsJson) as ToolCall["arguments"]);
}

/** Applies `getExactArguments` to each tool call of a message that is about to be sent to a provider. */
export function restoreExactArguments(message: Message): Message {
  if (message.role !== "assistant" || !message.content.some((block) => "argumentsJson" in block)) return message;
  const content = message.content.map((block) =>
    block.type === "toolCall" ? { ...block, arguments: getExactArguments(block) } : block,
  );
  return { ...message, content };
}
