import type { PruningSettings } from "../config/compaction-schema.ts";
import { isAllowed } from "../config/wildcard.ts";
import { sum } from "../platform/record.ts";
import { getContentText, toBlocks } from "../transcript/message.ts";
import { type ContextItem, trimItem } from "./context-view.ts";
import { planBlockRemoval } from "./plan-truncation.ts";
import type { Trim, Trims } from "./trim.ts";

/** Above this many images in a request, Anthropic tightens its limits and other providers reject the request. */
const MAX_IMAGE_COUNT = 20;

export interface PruningState {
  /** The size of the request, in the same unit as `window`. */
  size: number;
  window: number;
  now: number;
}

/**
 * Plans trims of old tool results and old images. Any trim invalidates the provider's prompt cache, so both are trimmed
 * together, and only after `settings.ttl` has expired or when the images exceed `MAX_IMAGE_COUNT`.
 */
export function planPruning(
  items: readonly ContextItem[],
  settings: PruningSettings,
  state: PruningState,
): Trims | undefined {
  const hasTooManyImages = sum(items, countImages) > MAX_IMAGE_COUNT;
  if (settings.mode === "off" && !hasTooManyImages) return undefined;
  const replyIndexes = items.flatMap((item, index) => (item.message.role === "assistant" ? [index] : []));
  const lastCallTime = Date.parse(items[replyIndexes.at(-1) ?? -1]?.entry.timestamp ?? "");
  if (!hasTooManyImages && !(state.now - lastCallTime >= settings.ttl)) return undefined;
  const { keepLastAssistants: keepCount } = settings;
  const oldItems = items.slice(0, keepCount === 0 ? undefined : (replyIndexes.at(-keepCount) ?? 0));
  const trims = new Map(Object.entries(planBlockRemoval(oldItems, "image") ?? {}));
  for (const [id, trim] of settings.mode === "off" ? [] : pruneToolResults(oldItems, settings, state)) {
    trims.set(id, { ...trims.get(id), ...trim });
  }
  return trims.size > 0 ? Object.fromEntries(trims) : undefined;
}

function pruneToolResults(
  oldItems: readonly ContextItem[],
  settings: PruningSettings,
  state: PruningState,
): Map<string, Trim> {
  const { softTrim, hardClear } = settings;
  const trims = new Map<string, Trim>();
  let { size } = state;
  const applyTrim = (item: ContextItem, trim: Trim): ContextItem => {
    const trimmedItem = trimItem(item, trim);
    if (trimmedItem.size >= item.size) return item;
    trims.set(item.entry.id, trim);
    size -= item.size - trimmedItem.size;
    return trimmedItem;
  };
  const getTextLength = (item: ContextItem): number => getContentText(item.message.content).length;
  if (size < state.window * settings.softTrimRatio) return trims;
  const results = oldItems
    .filter(({ message }) => message.role === "toolResult" && isAllowed(message.toolName, settings.tools))
    .map((item) =>
      getTextLength(item) > softTrim.maxChars
        ? applyTrim(item, { ends: [softTrim.headChars, softTrim.tailChars] })
        : item,
    );
  if (!hardClear.enabled || sum(results, getTextLength) < settings.minPrunableToolChars) return trims;
  for (const item of results) {
    if (size >= state.window * settings.hardClearRatio) applyTrim(item, { placeholder: hardClear.placeholder });
  }
  return trims;
}

function countImages({ message }: ContextItem): number {
  return message.role === "assistant" ? 0 : toBlocks(message.content).filter((block) => block.type === "image").length;
}
