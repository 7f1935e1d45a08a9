import { pluralize, toExcerpt } from "../../platform/text.ts";
import { sanitizeText } from "./sanitize.ts";

const MAX_INLINE_LENGTH = 1000;
const LABEL_PATTERN = /\[#\d+ [^[\]]*\]/g;

/** Replaces text that cannot be edited on one line with a short label, and restores it when the line is submitted. */
export class PasteBuffer {
  readonly #textsByLabel = new Map<string, string>();

  collapseText(text: string): string {
    if (text.length <= MAX_INLINE_LENGTH && !/[\n\t]/.test(text) && sanitizeText(text) === text) return text;
    const excerpt = toExcerpt(sanitizeText(text).replace(/[[\]]/g, ""), 20);
    const label = `[#${this.#textsByLabel.size + 1} ${pluralize(text.split("\n").length, "line")}: ${excerpt}]`;
    this.#textsByLabel.set(label, text);
    return label;
  }

  expandLabels(line: string): string {
    return line.replace(LABEL_PATTERN, (label) => this.#textsByLabel.get(label) ?? label);
  }

  findTrailingLabel(text: string): string | undefined {
    return this.#textsByLabel.keys().find((label) => text.endsWith(label));
  }
}
