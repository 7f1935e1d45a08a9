import { splitReasoning } from "./reasoning-tags.ts";

export interface NormalizedText {
  text: string;
  reasoning: string;
}

/** The prefix that context/stamp.ts puts before a user message, optionally in Markdown emphasis. Not a link's text. */
const STAMP_PATTERN = /^\s*([*_]{0,2})\[\p{L}{3},? \d{4}-\d\d-\d\d \d\d:\d\d[^\]\n]{0,1000}\](?!\()\1\s*/u;
const PARTIAL_STAMP_PATTERN = /^\s*[*_]{0,2}(?:\[(?:\p{L}{0,3}|\p{L}{3},?(?: (?:\d[^\]\n]{0,1015}(?:\][*_]?)?)?)?))?$/u;

/** Model families whose chat template ends with the opening reasoning tag. */
const IMPLICIT_TAG_MODEL_PATTERN = /deepseek-?r1|qwq|qwen.*thinking/i;
/** The models whose last reply had a closing reasoning tag without an opening tag. */
const implicitOpeningTagModels = new WeakSet<object>();

/** Each update parses the whole text. Past this length, an update needs growth of `MIN_GROWTH_RATIO`. */
const THROTTLE_LENGTH = 8192;
const MIN_GROWTH_RATIO = 1 / 128;

/** Removes inline reasoning and an echoed stamp from the text of one model reply. */
export class TextNormalizer {
  readonly #model: object;
  #expectsImplicitOpeningTag: boolean;
  #parsedLength = 0;

  /** `model` is the identity under which the tag format is remembered between replies. */
  constructor(model: object, modelId: string) {
    this.#model = model;
    this.#expectsImplicitOpeningTag = implicitOpeningTagModels.has(model) || IMPLICIT_TAG_MODEL_PATTERN.test(modelId);
  }

  /** The server sends reasoning in a separate field, so the text does not start inside a reasoning block. */
  markNativeReasoning(): void {
    this.#expectsImplicitOpeningTag = false;
  }

  /** Returns the displayable part of the cumulative `rawText`, or undefined if there is no update. */
  normalizePartial(rawText: string): NormalizedText | undefined {
    if (rawText.length > THROTTLE_LENGTH && rawText.length - this.#parsedLength < rawText.length * MIN_GROWTH_RATIO)
      return;
    this.#parsedLength = rawText.length;
    const { text, reasoning, hasImplicitOpeningTag } = splitReasoning(rawText, true);
    if (this.#expectsImplicitOpeningTag && !hasImplicitOpeningTag && !reasoning) return;
    const bodyText = removeStamps(text);
    return { text: PARTIAL_STAMP_PATTERN.test(bodyText) ? "" : bodyText, reasoning };
  }

  normalizeComplete(rawText: string, isTruncated: boolean): NormalizedText {
    const { text, reasoning, hasImplicitOpeningTag } = splitReasoning(rawText, false);
    if (hasImplicitOpeningTag) {
      implicitOpeningTagModels.add(this.#model);
    } else if (!isTruncated) {
      if (rawText) implicitOpeningTagModels.delete(this.#model);
    } else if (this.#expectsImplicitOpeningTag && implicitOpeningTagModels.has(this.#model) && !reasoning) {
      // The output limit was reached before the closing tag.
      return { text: "", reasoning: text.trim() };
    }
    return { text: removeStamps(text), reasoning };
  }
}

function removeStamps(text: string): string {
  let remainder = text;
  for (let match = STAMP_PATTERN.exec(remainder); match; match = STAMP_PATTERN.exec(remainder))
    remainder = remainder.slice(match[0].length);
  return remainder;
}
