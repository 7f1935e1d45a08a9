import { expect, test } from "vitest";
import { toSearchableText } from "./searchable.ts";
import { extractTerms, foldText } from "./terms.ts";

// Quadratic normalisation would take hours on these inputs, so the test timeout detects it.
test.each([
  ["accents", "\u0301\u0316"],
  ["marks that folding keeps", "\u1dc0\u1dc2"],
  ["astral marks", "\u{1d185}\u{1d165}"],
  ["letters that decompose into marks", "\u0301\uff9e"],
])("a sequence of a million %s is tokenised", (_, marks) => {
  const terms = extractTerms(`a${marks.repeat(500_000)} harbour`);
  expect([terms.length < 40, terms.at(-1)]).toEqual([true, "harbour"]);
});

test("a word of twelve million letters is tokenised", () => {
  expect(extractTerms(`${"я".repeat(12_000_000)} harbour`).at(-1)).toBe("harbour");
});

test("ordinary combining marks are folded or kept", () => {
  expect(["Vie\u0302\u0323t", "हिन्दी", "ｶﾞ"].map(foldText)).toEqual(["viet", "हिन्दी", "ガ"]);
});

test("the searchable text of a tool call is linear in the size of its arguments", () => {
  const call = { type: "toolCall", id: "1", name: "write", arguments: { ["k".repeat(100_000)]: Array(1000).fill(0) } };
  const { text } = toSearchableText({ type: "message", id: "1", message: { role: "assistant", content: [call] } });
  expect(text.length).toBeLessThan(300_000);
});
