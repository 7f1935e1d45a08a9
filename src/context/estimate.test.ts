import { expect, test } from "vitest";
import { estimateTextTokens } from "./estimate.ts";

test("the sampled estimate of a very long text is within 2% of the sum of its parts", () => {
  const parts = ["Some plain words, 12 of them. ".repeat(100_000), "漢字".repeat(1e6), "\u0301\u0316".repeat(1e6)];
  const expected = parts.reduce((total, part) => total + estimateTextTokens(part), 0);
  expect(Math.abs(estimateTextTokens(parts.join("")) / expected - 1)).toBeLessThan(0.02);
});
