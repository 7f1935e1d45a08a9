// Separates reasoning from text, for servers that leave a model's reasoning delimiters in the message content.

const XML_NAMES = ["think", "thinking", "thought", "reasoning", "seed:think", "mm:think"];

/** Maps each opening tag to its closing tag. Tags are lower case here and match in any case. */
const CLOSING_TAGS: ReadonlyMap<string, string> = new Map([
  ...XML_NAMES.map((name): [string, string] => [`<${name}>`, `</${name}>`]),
  ["[think]", "[/think]"], // Magistral
  ["◁think▷", "◁/think▷"], // Kimi
  ["<|begin_of_thought|>", "<|end_of_thought|>"], // OpenThinker
  ["<|start_thinking|>", "<|end_thinking|>"], // Command
  ["<|channel|>analysis<|message|>", "<|end|>"], // gpt-oss
  ["<|channel>thought", "<channel|>"], // Gemma
]);

/** Special tokens that the same formats put around the answer. */
const ANSWER_DELIMITERS: readonly string[] = [
  ...["<|begin_of_solution|>", "<|end_of_solution|>", "<|start_response|>", "<|end_response|>"],
  ...["<|start|>assistant", "<|channel|>final<|message|>", "<|return|>", "<|end|>"],
];

/** These are also element names in XML documents, so they delimit reasoning only at the start of a reply. */
const AMBIGUOUS_TAG_PATTERN = /^<\/?(?:thought|reasoning)>$/;

const TAGS = [...new Set([...CLOSING_TAGS.keys(), ...CLOSING_TAGS.values(), ...ANSWER_DELIMITERS])];
const MAX_TAG_LENGTH = Math.max(...TAGS.map((tag) => tag.length));
const TAG_SOURCE = TAGS.map((tag) => RegExp.escape(tag)).join("|");
const TAG_PATTERN = new RegExp(TAG_SOURCE, "gi");
const TAG_OR_CODE_PATTERN = new RegExp(`\`+|~{3,}|${TAG_SOURCE}`, "gi");
const LOOKBEHIND_LENGTH = 64;

export interface SplitText {
  text: string;
  reasoning: string;
  /** The reasoning had only a closing tag, because the chat template put the opening tag into the prompt. */
  hasImplicitOpeningTag: boolean;
}

/**
 * Splits `rawText` at reasoning tags that are not in Markdown code or mentioned in a sentence. With `isPartial`, whatever
 * depends on later input is omitted, so `text` is a prefix of the final `text`. The one exception is a closing tag
 * without an opening tag, which reclassifies everything before it.
 */
export function splitReasoning(rawText: string, isPartial: boolean): SplitText {
  const source = isPartial ? removePartialTag(rawText) : rawText;
  const reasoningBlocks: string[] = [];
  const unclosedTags = new Set<string>();
  /** The closing tags that match an opening tag that was kept as content. */
  const literalClosingTags = new Set<string>();
  let text = "";
  /** The end of `text`. Empty while `text` is blank. */
  let lookbehind = "";
  let index = 0;
  let nextTagIndex = -1;
  let hasSeenTag = false;
  let hasImplicitOpeningTag = false;
  const copyUntil = (end: number): void => {
    const chunk = source.slice(index, end);
    text += chunk;
    if (lookbehind || /\S/.test(chunk)) lookbehind = (lookbehind + chunk).slice(-LOOKBEHIND_LENGTH);
    index = end;
  };
  const skipUntil = (end: number): void => {
    if (!lookbehind) text = "";
    index = /\S$/.test(lookbehind) ? end : (findMatch(/\S/g, source, end)?.index ?? source.length);
  };

  while (index < source.length) {
    // Code delimiters matter only while a tag follows them.
    if (nextTagIndex < index) nextTagIndex = findMatch(TAG_PATTERN, source, index)?.index ?? source.length;
    const match = nextTagIndex < source.length ? findMatch(TAG_OR_CODE_PATTERN, source, index) : undefined;
    copyUntil(match?.index ?? source.length);
    if (!match) break;
    const tag = match[0].toLowerCase();
    const tagEnd = index + tag.length;
    if (/^[`~]/.test(tag)) {
      const codeEnd = findCodeEnd(source, tagEnd, tag, lookbehind, isPartial);
      copyUntil(codeEnd ?? findMatch(TAG_PATTERN, source, tagEnd)?.index ?? source.length);
      if (codeEnd === undefined) break;
      continue;
    }
    const lookahead = source.slice(tagEnd, tagEnd + 1);
    if (isPartial && !lookahead) break;
    const closingTag = CLOSING_TAGS.get(tag);
    if (literalClosingTags.delete(tag) || (lookbehind && isLiteralTag(tag, lookbehind, lookahead))) {
      if (closingTag) literalClosingTags.add(closingTag);
      copyUntil(tagEnd);
    } else if (closingTag) {
      const closingMatch = unclosedTags.has(tag) ? undefined : findClosingTag(source, tagEnd, closingTag);
      // Without a closing tag, only a tag that starts a line or follows a sentence takes the rest of the reply.
      if (closingMatch || /(?:^|\n) *$/.test(lookbehind) || (lookahead !== " " && /[.!?。！？] *$/.test(lookbehind))) {
        reasoningBlocks.push(source.slice(tagEnd, closingMatch?.index));
        skipUntil(closingMatch ? closingMatch.index + closingTag.length : source.length);
      } else if (isPartial) {
        break;
      } else {
        unclosedTags.add(tag);
        copyUntil(tagEnd);
      }
    } else {
      if (!hasSeenTag && !ANSWER_DELIMITERS.includes(tag)) {
        reasoningBlocks.push(text);
        hasImplicitOpeningTag = true;
        lookbehind = "";
      }
      skipUntil(tagEnd);
    }
    hasSeenTag = true;
  }
  const reasoning = reasoningBlocks.map((block) => block.trim()).filter(Boolean);
  return { text: isPartial && !lookbehind ? "" : text, reasoning: reasoning.join("\n\n"), hasImplicitOpeningTag };
}

/** Whether a tag between the text `lookbehind` and the character `lookahead` is content rather than a delimiter. */
function isLiteralTag(tag: string, lookbehind: string, lookahead: string): boolean {
  const isOpening = CLOSING_TAGS.has(tag);
  if (AMBIGUOUS_TAG_PATTERN.test(tag)) return true;
  // An indented code block, or a Markdown escape.
  if (/\n(?: {4}|\t)[ \t]*$|\\$/.test(lookbehind)) return true;
  if (/\n *$/.test(lookbehind)) return false;
  if (/["'“„«‘(]$/.test(lookbehind) && (isOpening || /["'”“»’)]/.test(lookahead))) return true;
  // An example such as `<think>...</think>`.
  if (isOpening && /[.…,]/.test(lookahead)) return true;
  // A word of a sentence.
  return /[\p{L}\p{N},:] $/u.test(lookbehind) && !/[\p{L}\p{N}\r\n]/u.test(lookahead);
}

/** Reasoning may quote its own closing tag as code. */
function findClosingTag(source: string, start: number, tag: string): RegExpExecArray | undefined {
  const escapedTag = RegExp.escape(tag);
  return findMatch(new RegExp(`(?<![^\`]\`)${escapedTag}|${escapedTag}(?!\`)`, "gi"), source, start);
}

/**
 * The index after the code span or fenced block that `delimiter` opens, or `start` if it opens neither. Undefined if
 * that depends on input that has not arrived.
 */
function findCodeEnd(
  source: string,
  start: number,
  delimiter: string,
  lookbehind: string,
  isPartial: boolean,
): number | undefined {
  const character = delimiter.charAt(0);
  const canOpenFence = delimiter.length >= 3 && /(?:^|\n)[ \t>]*(?:[-*+] +|\d+[.)] +)?$/.test(lookbehind);
  if (character === "~" && !canOpenFence) return start;
  const spanEnd = character === "`" ? `|(?<!\`)\`{${delimiter.length}}(?${isPartial ? "=[^`]" : "!`"})` : "";
  const end = findMatch(new RegExp(`\\n${spanEnd}`, "g"), source, start);
  if (!end) return isPartial ? undefined : start;
  if (end[0] !== "\n") return end.index + end[0].length;
  if (!canOpenFence) return start;
  const fence = findMatch(new RegExp(`\\n[ \\t>]*${character}{${delimiter.length},}`, "g"), source, end.index);
  return fence ? fence.index + fence[0].length : source.length;
}

/** Removes a suffix that later input may complete to a tag. */
function removePartialTag(rawText: string): string {
  for (let index = Math.max(0, rawText.length - MAX_TAG_LENGTH); index < rawText.length; index++) {
    if (!"<[◁".includes(rawText.charAt(index))) continue;
    const suffix = rawText.slice(index).toLowerCase();
    if (TAGS.some((tag) => tag.startsWith(suffix))) return rawText.slice(0, index);
  }
  return rawText;
}

function findMatch(pattern: RegExp, source: string, start: number): RegExpExecArray | undefined {
  pattern.lastIndex = start;
  return pattern.exec(source) ?? undefined;
}
