import * as fc from "fast-check";
import { expect, test } from "vitest";
import { validateText } from "../../../test/support/bot-api-server.ts";
import { parseMarkdown } from "./markdown.ts";
import { splitMarkdown } from "./split.ts";

const describeEntities = ({ text, entities }) =>
  entities.map(({ type, offset, length }) => `${type}:${text.slice(offset, offset + length)}`);

test.each([
  ["🌊 **high _tide_** at `6*2`", "🌊 high tide at 6*2", ["bold:high tide", "italic:tide", "code:6*2"]],
  ["# Plan\r\n- ~~one~~\n* *two*", "Plan\n• one\n• two", ["bold:Plan", "strikethrough:one", "italic:two"]],
  ["***both*** and **a**", "both and a", ["bold:both", "italic:both", "bold:a"]],
  ["[docs](https://a.example/x_(y))", "docs", ["text_link:docs"]],
  ["```js\nlet a = **1**;\n\nb\n```\nok", "let a = **1**;\n\nb\nok", ["pre:let a = **1**;\n\nb"]],
  ["```\nnever closed", "never closed", ["pre:never closed"]],
])("%j is styled", (markdown, text, expected) => {
  expect([parseMarkdown(markdown).text, describeEntities(parseMarkdown(markdown))]).toEqual([text, expected]);
});

test.each([
  "snake_case_name, __init__ and 2*3*4 or 2 ** 3 ** 4",
  "<b>a & b</b> **open [x](javascript:y)",
  "https://a.example/_x_/y and src/*.ts or lib/*",
  "```\n```",
])("%j is left unchanged", (text) => expect(parseMarkdown(text)).toEqual({ text, entities: [] }));

test("a split code block is formatted as code in both parts", () => {
  const parts = splitMarkdown(`\`\`\`py\n${"  print(1)\n".repeat(500)}\`\`\`\nDone.`).map(parseMarkdown);
  expect(parts.map(({ entities }) => entities.map(({ language }) => language))).toEqual([["py"], ["py"]]);
  expect(parts[1].text).toMatch(/^ {2}print.*\nDone\.$/s);
});

test("any text splits into valid Telegram messages without loss", async () => {
  const delimiters = [
    "*",
    "**",
    "_",
    "`",
    "\n```\n",
    "~~",
    "[",
    "](https://a.example)",
    "# ",
    "\n",
    " ",
    "\\",
    "\ud83c",
  ];
  const fragment = fc.constantFrom(...delimiters, "🌊", "Q", "Q ".repeat(900), "🌊".repeat(1500), "\n".repeat(3000));
  const extractLetters = (text) => text.replace(/[^Q🌊]/gu, "");
  await fc.assert(
    fc.asyncProperty(fc.array(fragment, { maxLength: 40, size: "max" }), async (fragments) => {
      const sentTexts = splitMarkdown(fragments.join("")).map((part) => validateText(parseMarkdown(part)).text);
      expect(extractLetters(sentTexts.join(""))).toBe(extractLetters(fragments.join("")));
    }),
    { numRuns: 60 },
  );
});
