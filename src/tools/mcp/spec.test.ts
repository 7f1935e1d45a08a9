import * as fc from "fast-check";
import { expect, test } from "vitest";
import { buildToolName, toToolSpec } from "./spec.ts";

test("tool names are valid for every provider and unique", async () => {
  const nameArbitrary = fc.oneof(
    fc.string({ unit: fc.constantFrom(..."a_.1"), maxLength: 4 }),
    fc.string({ maxLength: 90 }),
  );
  const pairsArbitrary = fc.uniqueArray(fc.tuple(nameArbitrary, nameArbitrary), {
    selector: JSON.stringify,
    minLength: 40,
  });
  await fc.assert(
    fc.property(pairsArbitrary, (tools) => {
      const names = tools.map(([server, tool]) => buildToolName(server, tool));
      expect(names.filter((name) => !/^[a-zA-Z][\w-]{0,63}$/.test(name))).toEqual([]);
      expect(new Set(names).size).toBe(names.length);
    }),
    { numRuns: 30 },
  );
  expect(buildToolName("a_", "b")).not.toBe(buildToolName("a", "_b"));
});

test("keywords that providers reject are removed from a schema", () => {
  const oneOf = [
    { properties: { by: { const: "id" }, ids: { type: "array" } } },
    { properties: { by: { const: "x" } } },
  ];
  expect(toToolSpec("s", { name: "t", inputSchema: { $schema: "x", type: "object", oneOf } }).parameters).toEqual({
    type: "object",
    properties: { by: { anyOf: [{ const: "id" }, { const: "x" }] }, ids: { type: "array", items: {} } },
  });
});

test.each([
  [
    { type: "array", items: [{ type: "number" }, { type: "string" }], additionalItems: false, maxItems: 2 },
    { type: "array", items: { anyOf: [{ type: "number" }, { type: "string" }] }, maxItems: 2 },
  ],
  [
    { type: "array", items: [] },
    { type: "array", items: {} },
  ],
  [
    { type: "integer", minimum: 0, exclusiveMinimum: true, exclusiveMaximum: 9 },
    { type: "integer", minimum: 0, exclusiveMaximum: 9 },
  ],
])("a schema of an older draft is converted to 2020-12: %j", (legacySchema, expectedSchema) => {
  const wrapSchema = (type) => ({ type: "object", properties: { type, items: { type: "array", items: type } } });
  expect(toToolSpec("s", { name: "t", inputSchema: wrapSchema(legacySchema) }).parameters).toEqual(
    wrapSchema(expectedSchema),
  );
});
