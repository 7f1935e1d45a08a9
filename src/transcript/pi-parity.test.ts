import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { convertToLlm, SessionManager } from "@mariozechner/pi-coding-agent";
import * as fc from "fast-check";
import { expect, test } from "vitest";
import { createHarness, getLastText, MAIN_KEY, repeatWord, SESSIONS_DIRECTORY } from "../../test/support/harness.ts";
import { toJsonl } from "../../test/support/jsonl.ts";

import { selectContextEntries, toContextMessage } from "./context-messages.ts";

const buildTidemarkContext = async (storage) =>
  selectContextEntries((await storage.readSession(MAIN_KEY)).entries).flatMap((entry) => toContextMessage(entry) ?? []);
const buildPiContext = (path) => convertToLlm(SessionManager.open(path).buildSessionContext().messages);

const text = fc.string({ unit: "grapheme", maxLength: 12 });
const blocks = text.map((value) => [{ type: "text", text: value }]);
const message = (role, fields) =>
  fc.record({
    type: fc.constant("message"),
    message: fc.record({ role: fc.constant(role), timestamp: fc.nat(), ...fields }),
  });
const createEntryArbitrary = (type, fields = {}) => fc.record({ type: fc.constant(type), ...fields });
const body = fc.oneof(
  message("user", { content: fc.oneof(text, blocks) }),
  message("assistant", { content: blocks, stopReason: fc.constantFrom("stop", "error", "aborted") }),
  message("toolResult", { content: blocks, toolCallId: text }),
  message("custom", { content: fc.oneof(text, blocks), display: fc.boolean() }),
  message("bashExecution", {
    ...{ command: text, output: text, exitCode: fc.constantFrom(0, 1, null), fullOutputPath: text },
    ...{ cancelled: fc.boolean(), truncated: fc.boolean(), excludeFromContext: fc.boolean() },
  }),
  createEntryArbitrary("custom_message", { customType: text, content: fc.oneof(text, blocks), display: fc.boolean() }),
  createEntryArbitrary("custom", { customType: text }),
  createEntryArbitrary("branch_summary", { summary: text, fromId: text }),
  createEntryArbitrary("compaction", { summary: text, tokensBefore: fc.nat(), kept: fc.nat() }),
  ...["label", "model_change", "thinking_level_change", "session_info", "from_the_future"].map((type) =>
    createEntryArbitrary(type),
  ),
);

test("pi builds the same context as Tidemark for any tree that Tidemark has appended to", async () => {
  const harness = await createHarness({ config: { session: { reset: { mode: "off" } } } });
  let run = 0;
  const node = fc.record({
    body,
    back: fc.oneof({ weight: 5, arbitrary: fc.constant(1) }, fc.integer({ min: 2, max: 9 })),
  });
  await fc.assert(
    fc.asyncProperty(fc.array(node, { minLength: 1, maxLength: 40, size: "max" }), async (nodes) => {
      const sessionId = `tree-${++run}`;
      const path = join(harness.dir, SESSIONS_DIRECTORY, `${sessionId}.jsonl`);
      const timestamp = new Date(0).toISOString();
      const entries = nodes.map(({ body: { kept, ...fields }, back }, index) => ({
        ...{ ...fields, id: `e${index}`, parentId: index < back ? null : `e${index - back}`, timestamp },
        firstKeptEntryId: kept === undefined ? undefined : `e${index - (kept % 8)}`,
      }));
      await harness.engine.sessions.patch(MAIN_KEY, {});
      writeFileSync(
        path,
        toJsonl([{ type: "session", version: 3, id: sessionId, timestamp, cwd: harness.dir }, ...entries]),
      );
      await harness.storage.updateSessionStore("main", (rows) => rows.set(MAIN_KEY, { sessionId, updatedAt: 0 }));
      expect(await buildTidemarkContext(harness.storage)).toEqual(buildPiContext(path));
      await harness.sendAndWait("and one more");
      expect(await buildTidemarkContext(harness.storage)).toEqual(buildPiContext(path));
    }),
    { numRuns: 200 },
  );
});

test("pi reads a Tidemark transcript with tool calls and compactions", async () => {
  const script = (request) =>
    getLastText(request).startsWith("list") ? { calls: [{ name: "list", arguments: {} }] } : "Noted.";
  const harness = await createHarness({ window: 8000, script });
  for (let turn = 0; turn < 30; turn++) {
    await harness.sendAndWait(turn === 20 ? "/compact" : `${turn % 3 ? "" : "list "}${repeatWord(700)}`);
    await harness.engine.waitUntilIdle();
    expect(await buildTidemarkContext(harness.storage)).toEqual(buildPiContext((await harness.getRow()).sessionFile));
  }
  expect((await harness.getRow()).compactionCount).toBeGreaterThan(2);
});
