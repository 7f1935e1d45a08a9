import { appendFileSync, readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import * as fc from "fast-check";
import { expect, test } from "vitest";
import { createTempDirectory } from "../../../test/support/scratch.ts";
import { completeCommand } from "../chat/completion.ts";
import { createWrappingView } from "../chat/reply-view.ts";
import { defineProgram } from "../main.ts";
import { InputHistory } from "./input-history.ts";
import { PasteBuffer } from "./paste-buffer.ts";
import { sanitizeJson, sanitizeText } from "./sanitize.ts";
import { formatTable } from "./table.ts";
import { getTextWidth } from "./width.ts";

const textArbitrary = fc.string({
  unit: fc.constantFrom(..."ab []\n\t\r\u001b\u009b\u202e港🌊", "e\u0301"),
  size: "medium",
});
const flattenCommands = (command) => [command, ...command.commands.flatMap(flattenCommands)];
const getCommandPath = (command) =>
  command.parent ? `${getCommandPath(command.parent)} ${command.name()}` : command.name();

test.each(flattenCommands(defineProgram()).map((command) => [getCommandPath(command), command]))(
  "%s --help includes an example of the command",
  (path, command) => {
    let help = "";
    command.configureOutput({ writeOut: (chunk) => (help += chunk) }).outputHelp();
    expect(help).toContain(`\nExample:\n  ${path}`);
  },
);

test("getTextWidth returns the width in terminal columns", () => {
  const samples = ["ab", "港", "ｱ", "Ａ", "한", "e\u0301", "🌊", "👨‍👩‍👧", "🇩🇪", "❤️", "…", "\u200b"];
  expect(samples.map(getTextWidth)).toEqual([2, 2, 1, 2, 2, 1, 2, 2, 2, 2, 1, 0]);
});

test("a table aligns wide characters and drops optional columns before it wraps", () => {
  const rows = [
    ["港港", "direct", "1"],
    ["abcdef", "group", "20"],
  ];
  const layout = { alignRight: [2], optionalColumns: [1] };
  expect(formatTable(rows, { ...layout, width: 80 })).toBe("港港    direct   1\nabcdef  group   20");
  expect(formatTable(rows, { ...layout, width: 8 })).toBe("港港   1\nabcd  20\nef");
});

test("a table fits any width and loses no character", async () => {
  const getSortedCharacters = (text) => [...text.replace(/\s/g, "")].sort();
  await fc.assert(
    fc.property(
      fc.array(fc.tuple(textArbitrary, textArbitrary), { minLength: 1 }),
      fc.integer({ min: 6, max: 60 }),
      (rows, width) => {
        const output = formatTable(rows, { width });
        expect(output.split("\n").filter((line) => getTextWidth(line) > width)).toEqual([]);
        expect(getSortedCharacters(output)).toEqual(getSortedCharacters(sanitizeText(rows.flat().join(""))));
      },
    ),
    { numRuns: 30 },
  );
});

test("sanitized JSON and a collapsed paste round-trip to the original text", async () => {
  await fc.assert(
    fc.property(textArbitrary, (originalText) => {
      const pasteBuffer = new PasteBuffer();
      const [json, line] = [sanitizeJson(JSON.stringify(originalText)), pasteBuffer.collapseText(originalText)];
      expect(json + line).not.toMatch(/[\p{Cc}\u202e]/u);
      expect([JSON.parse(json), pasteBuffer.expandLabels(line)]).toEqual([originalText, originalText]);
    }),
  );
});

test("a streamed reply is wrapped at spaces, except for code and URLs", () => {
  const unwrappedText = "```\nconst tide = measure(now);\n```\nhttps://example.com/tides\n";
  let output = "";
  const view = createWrappingView(
    (lines) => (output += lines),
    () => 16,
  );
  for (const letter of `The tide turns twice a day.\n${unwrappedText}Done.`) view.write(letter, "reply");
  view.endLine();
  expect(output).toBe(`The tide turns\ntwice a day.\n${unwrappedText}Done.\n`);
});

test.each([
  ["/TH", { insert: "ink " }],
  ["/think h", { insert: "igh" }],
  ["/s", { insert: "t" }],
  ["/st", { insert: "", choiceTable: "/status  Shows\n/stop    Stops" }],
  ["/think x", { insert: "" }],
  ["see /th", { insert: "" }],
])("completing %j returns %j", (prefix, expected) => {
  const commands = [
    { textAliases: ["/status"], description: "Shows" },
    { textAliases: ["/stop"], description: "Stops" },
    { textAliases: ["/think"], acceptsArgs: true, args: [{ description: "[off|high]" }] },
  ];
  expect(completeCommand(commands, prefix)).toEqual(expected);
});

test("the input history has mode 0600, is bounded, and tolerates a corrupt line", async () => {
  const stateDir = createTempDirectory();
  const path = join(stateDir, "chat-history.jsonl");
  const history = new InputHistory(stateDir);
  for (let index = 0; index < 1100; index++) history.add(`message ${index}`);
  appendFileSync(path, '{"text":"torn\n');
  for (const message of ["two\nlines", " secret"]) history.add(message);
  expect((await new InputHistory(stateDir).load()).slice(0, 2)).toEqual(["two\nlines", "message 1099"]);
  expect(readFileSync(path, "utf8").trim().split("\n")).toHaveLength(500);
  expect(statSync(path).mode & 0o777).toBe(0o600);
});

test("removeSessions removes only the input history of the given sessions", async () => {
  const stateDir = createTempDirectory();
  const history = new InputHistory(stateDir);
  await history.removeSessions(["theirs"]);
  for (const key of ["mine", "theirs"]) history.add(`to ${key}`, key);
  await history.removeSessions(["theirs"]);
  history.add("later");
  expect(await history.load()).toEqual(["later", "to mine"]);
  expect(statSync(join(stateDir, "chat-history.jsonl")).mode & 0o777).toBe(0o600);
});
