import * as fc from "fast-check";
import { expect, test } from "vitest";
import { getVisiblePrefix, getVisibleText } from "./silent-token.ts";

const CASES = [
  ...["NO_REPLY", " no_reply\n", "NO_REPLY.", "NO_REPLY nothing to add", "**NO_REPLY**", "`No_Reply`"].map((text) => [
    text,
    "",
  ]),
  ['{ "action": "NO_REPLY" }', ""],
  ["Done. NO_REPLY", "Done."],
  ["Done.\n\n**no_reply**\n", "Done."],
  ["Done. NO_REPLY NO_REPLY", "Done."],
  ...[
    "No",
    "N",
    "Not yet",
    "NO_REPLYING is a word",
    "Say NO_REPLY to stay quiet",
    "The token is `NO_REPLY`",
    "PIANO_REPLY",
    "**Bold**",
  ].map((text) => [text, text]),
];

test.each(CASES)("the visible text of %j is %j, and only prefixes of it are streamed", (text, expectedText) => {
  expect(getVisibleText(text)).toBe(expectedText);
  for (let endIndex = 0; endIndex <= text.length; endIndex++)
    expect(expectedText.startsWith(getVisiblePrefix(text.slice(0, endIndex)))).toBe(true);
});

test("text is released as soon as it cannot be the token", () => {
  expect(["N", "No", "Not", "Yes. N", "Yes. Nice"].map(getVisiblePrefix)).toEqual(["", "", "Not", "Yes.", "Yes. Nice"]);
});

test("streamed text is always a prefix of the final text", async () => {
  const chunkArbitrary = fc.constantFrom(
    "NO_REPLY",
    "no_",
    "reply",
    "N",
    "O",
    "_",
    "*",
    " ",
    "\n",
    ".",
    "x",
    "é",
    '"',
    "{",
    '"action":',
    "}",
  );
  await fc.assert(
    fc.property(fc.array(chunkArbitrary, { maxLength: 7 }), (chunks) => {
      const text = chunks.join("");
      for (let endIndex = 0; endIndex <= text.length; endIndex++) {
        const visiblePrefix = getVisiblePrefix(text.slice(0, endIndex));
        expect(getVisibleText(text).slice(0, visiblePrefix.length)).toBe(visiblePrefix);
      }
    }),
    { numRuns: 5000 },
  );
});
