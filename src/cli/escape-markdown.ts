import { sanitizeText } from "./terminal/sanitize.ts";

const OPENING_FENCE_PATTERN = /^([ \t]*)(`{3,}(?!.*`)|~{3,})\s*([\w+#.-]*)\s*$/;
const LIST_ITEM_PATTERN = /^\s*(?:[-+*]|\d{1,9}[.)])\s/;
/** A line that can be a setext underline or a thematic break, also inside a list or a block quote. */
const RULE_LINE_PATTERN = /^[-=_*+>\s\d.)]*$/;
/** A code span between word boundaries. A table would split one with `|`, and expose its content as Markdown. */
const CODE_SPAN_PATTERN = /((?<=(?:^|\s)[(*"']{0,3}|[\p{scx=Han}，：])(?:`[^`|]{1,500}`(?!`)))/u;
const AUTOLINK_PATTERN = /:\/\/|www\./i;

/**
 * Makes a message body safe to embed in a Markdown document. Emphasis, lists, quotes, tables and code keep their
 * formatting. Headings, rules, HTML, images, links and link definitions become text, and every fence is closed.
 */
export function escapeMarkdownBody(text: string): string {
  // Control characters are removed first, since removing them from the result could create new syntax.
  const lines = sanitizeText(text.replace(/\r\n?|[\u2028\u2029]/g, "\n"))
    .split("\n")
    .values();
  const output: string[] = [];
  for (const line of lines) {
    const [, indent = "", fence, language] = (line.length < 200 && OPENING_FENCE_PATTERN.exec(line)) || [];
    if (!fence) {
      output.push(escapeLine(line));
      continue;
    }
    const codeLines: string[] = [];
    for (const codeLine of lines) {
      const trimmedLine = codeLine.trim();
      if (trimmedLine.startsWith(fence) && !trimmedLine.replaceAll(fence.charAt(0), "")) break;
      codeLines.push(codeLine.startsWith(indent) ? codeLine.slice(indent.length) : codeLine);
    }
    output.push(`${output.at(-1) ? "\n" : ""}${formatCodeBlock(codeLines.join("\n"), language)}`);
  }
  return output.join("\n");
}

/** Makes a name or a title literal text on one line. */
export function escapeMarkdownInline(text: string): string {
  return escapeSyntax(sanitizeText(text.replace(/\s+/g, " "))).replace(
    /[*[\]]|(?<![a-z\d])_|_(?![a-z\d])|(?<!\\)~/gi,
    "\\$&",
  );
}

/** The fence is longer than any run of backticks in `code`, so `code` cannot close it. */
export function formatCodeBlock(code: string, language = ""): string {
  const text = sanitizeText(code);
  const fence = "`".repeat(text.matchAll(/`+/g).reduce((length, [run]) => Math.max(length, run.length + 1), 3));
  return `${fence}${language}\n${text}\n${fence}`;
}

function escapeLine(line: string): string {
  if (RULE_LINE_PATTERN.test(line) && /[-=_*]$/.test(line.trimEnd())) return line.replace(/[-=_*]/g, "\\$&");
  let isAfterAutolink = false;
  const parts = line.split(CODE_SPAN_PATTERN).map((part, index) => {
    // An autolink extends to the next space, and would consume the opening backtick.
    if (index % 2 === 1 && !isAfterAutolink) return part;
    const lastSpaceIndex = part.lastIndexOf(" ");
    isAfterAutolink = (isAfterAutolink && lastSpaceIndex < 0) || AUTOLINK_PATTERN.test(part.slice(lastSpaceIndex + 1));
    return escapeSyntax(part);
  });
  const escapedLine = parts.join("");
  // An indented code block would display the escapes, so the indentation becomes no-break spaces.
  return LIST_ITEM_PATTERN.test(line)
    ? escapedLine
    : escapedLine.replace(/^(?: {4}| {0,3}\t)[ \t]*/, (indent) =>
        "\u00a0".repeat(indent.replaceAll("\t", "    ").length),
      );
}

/** `<` becomes an entity, because an autolink before it would consume a backslash. */
function escapeSyntax(text: string): string {
  return text
    .replace(/\\(?![\p{L}\p{N} ])|`|(?<=\])[(:]|(?<![^\s>])#(?!\d)|~(?=~~)|(?<=~~)~/gu, "\\$&")
    .replace(/&(?=#?\w{1,32};)/g, "&amp;")
    .replace(/<(?![ =\d])/g, "&lt;");
}
