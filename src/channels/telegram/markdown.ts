import type { MessageEntity } from "grammy/types";

/** Plain text with style entities. Telegram does not parse it, so no character can cause a parse error. */
export interface StyledText {
  text: string;
  entities: MessageEntity[];
}

interface CodeFence {
  delimiter: string;
  language: string;
}

/** Telegram drops further entities, including their link URLs. */
const MAX_ENTITIES = 100;
const INLINE_PATTERN = new RegExp(
  [
    /\\(?<escaped>[\\`*_~[\]#])/,
    /(?<!`)(?<ticks>`{1,3})(?!`)(?<code>.+?)(?<!`)\k<ticks>(?!`)/,
    /!?\[(?<label>[^[\]]+)\]\((?<url>https?:\/\/(?:[^\s()]|\([^\s()]*\))+)\)/,
    /https?:\/\/[^\s*`]+/,
    // Delimiters inside a word (snake_case, 2*3*4) and in __init__ are literal text.
    /(?<![\w*])\*\*(?<bold>[^\s*].*?|\*[^\s*].*?)(?<!\s)\*\*(?!\*)/,
    /(?<![\p{L}\p{N}_*/])(?<mark>[*_])(?<italic>[^\s*_].*?)(?<![\s*_])\k<mark>(?![\p{L}\p{N}_*])/u,
    /~~(?<strikethrough>\S.*?)(?<!\s)~~/,
  ]
    .map(({ source }) => source)
    .join("|"),
  "gu",
);

/** Returns the code fence that is open after `line`, if any. */
export function updateCodeFence(openFence: CodeFence | undefined, line: string): CodeFence | undefined {
  const [, delimiter, language = ""] = /^\s*(`{3,16}|~{3,16}) ?([\w+#.-]{0,32})\s*$/.exec(line) ?? [];
  if (!delimiter) return openFence;
  if (!openFence) return { delimiter, language };
  return !language && delimiter.startsWith(openFence.delimiter) ? undefined : openFence;
}

/** Converts the Markdown of one message to entities. Unsupported syntax stays literal text. */
export function parseMarkdown(markdown: string): StyledText {
  const output: StyledText = { text: "", entities: [] };
  let fence: CodeFence | undefined;
  let codeEntity: MessageEntity | undefined;
  for (const line of markdown.split(/\r?\n/)) {
    const previousFence = fence;
    fence = updateCodeFence(fence, line);
    if (fence !== previousFence) {
      codeEntity = undefined;
      continue;
    }
    if (!fence) appendLine(output, line);
    else {
      if (!codeEntity) {
        codeEntity = { type: "pre", offset: output.text.length, length: 0, language: fence.language || undefined };
        output.entities.push(codeEntity);
      }
      output.text += line;
      codeEntity.length = output.text.length - codeEntity.offset;
    }
    output.text += "\n";
  }
  const text = output.text.slice(0, -1);
  const entities = output.entities.filter(({ length }) => length > 0);
  return text.trim() && entities.length <= MAX_ENTITIES ? { text, entities } : { text: markdown, entities: [] };
}

function appendLine(output: StyledText, line: string): void {
  const heading = /^#{1,6} +(\S.*)$/.exec(line)?.[1];
  if (heading) appendStyledText(output, { type: "bold" }, heading);
  else appendInlineText(output, line.replace(/^( *)[*-] /, "$1• "));
}

function appendInlineText(output: StyledText, text: string): void {
  let matchEnd = 0;
  for (const match of text.matchAll(INLINE_PATTERN)) {
    output.text += text.slice(matchEnd, match.index);
    matchEnd = match.index + match[0].length;
    const { escaped, code, label, url, ...styles } = match.groups ?? {};
    const type = (["bold", "italic", "strikethrough"] as const).find((name) => styles[name]);
    if (type) appendStyledText(output, { type }, styles[type] ?? "");
    else if (label && url) appendStyledText(output, { type: "text_link", url }, label);
    else {
      if (code) output.entities.push({ type: "code", offset: output.text.length, length: code.length });
      output.text += code ?? escaped ?? match[0];
    }
  }
  output.text += text.slice(matchEnd);
}

function appendStyledText(
  output: StyledText,
  style: { type: "bold" | "italic" | "strikethrough" } | { type: "text_link"; url: string },
  text: string,
): void {
  const entity = { ...style, offset: output.text.length, length: 0 };
  output.entities.push(entity);
  appendInlineText(output, text);
  entity.length = output.text.length - entity.offset;
}
