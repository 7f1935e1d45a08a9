import { readFileSync } from "node:fs";
import * as fc from "fast-check";
import { expect, test } from "vitest";
import { parseConfig } from "../config/config.ts";
import { findJsonLimitViolation } from "./json-limits.ts";
import { KB, LIMITS, MB } from "./limits.ts";

test("docs/limits.md states every limit, and no other", () => {
  const markdown = readFileSync(new URL("../../docs/limits.md", import.meta.url), "utf8");
  const documentedLimits = Array.from(
    markdown.matchAll(/^\| `([\w.]+)` \| ([\d,]+) ?(KB|MB)? \|/gm),
    ([, name, amount, unit]) => [name, Number(amount.replaceAll(",", "")) * ({ KB, MB }[unit] ?? 1)],
  );
  const { messages, hooks } = parseConfig({}, "/state");
  const settings = { "messages.queue.cap": messages.queue.cap, "hooks.maxBodyBytes": hooks.maxBodyBytes };
  expect(Object.fromEntries(documentedLimits)).toEqual({ ...LIMITS, ...settings });
});

test("JSON depth is measured exactly, also with brackets and quotes in strings", async () => {
  const measureDepth = (value) =>
    value && typeof value === "object" ? 1 + Math.max(0, ...Object.values(value).map(measureDepth)) : 0;
  const punctuationString = fc.string({ unit: fc.constantFrom(...'"\\[]{},a') });
  await fc.assert(
    fc.property(
      fc.array(
        fc.oneof(punctuationString, fc.jsonValue(), fc.dictionary(punctuationString, fc.array(punctuationString))),
      ),
      (value) => {
        expect(findJsonLimitViolation(JSON.stringify(value), measureDepth(value))).toBeUndefined();
        expect(findJsonLimitViolation(JSON.stringify(value), measureDepth(value) - 1)).toMatch(/nested/);
      },
    ),
  );
});
