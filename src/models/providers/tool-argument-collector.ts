import { isDeepStrictEqual } from "node:util";
import type { AssistantMessageEvent } from "@earendil-works/pi-ai";
import { hasLongNumber } from "../../platform/exact-json.ts";
import { parseObject } from "../../platform/record.ts";
import type { AssistantMessage } from "../../transcript/message.ts";
import { parseToolArguments } from "../../transcript/tool-arguments.ts";

/** Collects the JSON text of streamed tool calls, because pi-ai parses each number in it into a double. */
export class ToolArgumentCollector {
  readonly #jsonByContentIndex = new Map<number, string>();

  addEvent(event: AssistantMessageEvent): void {
    if (event.type !== "toolcall_delta") return;
    const { contentIndex, delta } = event;
    this.#jsonByContentIndex.set(contentIndex, (this.#jsonByContentIndex.get(contentIndex) ?? "") + delta);
  }

  /** Modifies the tool calls of `message` whose numbers were rounded. */
  restoreNumbers(message: AssistantMessage): void {
    for (const [contentIndex, json] of this.#jsonByContentIndex) {
      const block = message.content[contentIndex];
      if (block?.type !== "toolCall" || !hasLongNumber(json)) continue;
      // A provider's final event can replace the streamed text.
      if (isDeepStrictEqual(parseObject(json), block.arguments)) Object.assign(block, parseToolArguments(json));
    }
  }
}
