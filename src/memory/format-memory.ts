import { escapePreservedText } from "../context/escape-markers.ts";
import { estimateTextTokens } from "../context/estimate.ts";
import { createInputError } from "../platform/error.ts";
import type { Pin } from "../storage/storage.ts";
import type { NoteFile } from "./notes.ts";

export function formatPins(pins: readonly Pin[], heading = "## Pinned: these hold until they are unpinned"): string {
  const lines = pins.map(({ text, byModel }) => `- ${escapePreservedText(text)}${byModel ? " (pinned by you)" : ""}`);
  return lines.length > 0 ? [heading, ...lines].join("\n") : "";
}

export function formatPinChanges(previousTexts: readonly string[], currentPins: readonly Pin[]): string {
  const addedPins = currentPins.filter(({ text }) => !previousTexts.includes(text));
  const removedPins = previousTexts
    .filter((text) => !currentPins.some((pin) => pin.text === text))
    .map((text) => ({ text }));
  return [formatPins(addedPins), formatPins(removedPins, "## Unpinned: these no longer hold")]
    .filter(Boolean)
    .join("\n\n");
}

export function formatNotes(files: readonly NoteFile[]): string {
  return files
    .map(({ path, lines }) => `## Your notes in ${path}\n${escapePreservedText(lines.join("\n"))}`)
    .join("\n\n");
}

/** Throws if the pins would exceed `maxTokens`, because a pin is never dropped or truncated later. */
export function addPin(pins: readonly Pin[], pin: Pin, maxTokens: number): Pin[] {
  if (!pin.text) throw createInputError("There is no text to pin.");
  const updatedPins = pins.some(({ text }) => text === pin.text) ? [...pins] : [...pins, pin];
  if (updatedPins.length === pins.length || estimateTextTokens(formatPins(updatedPins)) <= maxTokens)
    return updatedPins;
  throw createInputError(
    "Not pinned: the pins would take too much of this model's window. Shorten it, or unpin another.",
  );
}
