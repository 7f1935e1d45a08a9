import "../../test/support/skip-syncs.ts";
import { randomBytes } from "node:crypto";
import * as fc from "fast-check";
import { expect, onTestFinished, test } from "vitest";
import { createHarness, MAIN_KEY } from "../../test/support/harness.ts";
import { KB, LIMITS } from "../platform/limits.ts";
import { sum } from "../platform/record.ts";
import { getMemoryBytes } from "./reduced-entry.ts";

function setLimits(limits) {
  const original = { ...LIMITS };
  Object.assign(LIMITS, limits);
  onTestFinished(() => void Object.assign(LIMITS, original));
}

const createImage = (length) => ({
  type: "image",
  mimeType: "image/png",
  data: randomBytes(length).toString("base64").slice(0, length),
});
const createMessage = (content) => ({ role: "user", content, timestamp: 0 });

test("a loaded session stays within liveBranchBytes, and its fork stores the complete entries", async () => {
  setLimits({ liveBranchBytes: 200 * KB });
  const harness = await createHarness({ window: 2_000_000 });
  const blocks = fc.array(fc.record({ isImage: fc.boolean(), length: fc.constantFrom(8, 17 * KB, 60 * KB) }), {
    minLength: 1,
    maxLength: 3,
  });
  let sessionCount = 0;
  const property = fc.asyncProperty(fc.array(blocks, { minLength: 1, maxLength: 8 }), async (shapes) => {
    const key = `agent:main:session-${sessionCount++}`;
    const messages = shapes.map((shape) =>
      createMessage(
        shape.map(({ isImage, length }) =>
          isImage ? createImage(length) : { type: "text", text: "x".repeat(length) },
        ),
      ),
    );
    for (const message of messages) await harness.engine.externalLoop.append(key, [message]);
    const { entries } = await harness.storage.readSession(key);
    expect(sum(entries, getMemoryBytes)).toBeLessThanOrEqual(LIMITS.liveBranchBytes);
    const fork = await harness.engine.branches.fork(key);
    const { items } = await harness.engine.chat.getHistory(fork.key, {});
    expect(items.map(({ message }) => message)).toEqual(messages.slice(-entries.length));
  });
  await fc.assert(property, { numRuns: 15 });
});

test("a caller's own loop gets stored images unchanged, up to requestImageBytes", async () => {
  setLimits({ requestImageBytes: 100 * KB });
  const harness = await createHarness();
  const images = Array.from({ length: 3 }, () => createImage(40 * KB));
  await harness.engine.externalLoop.append(MAIN_KEY, [createMessage(images)]);
  const { view } = await harness.engine.externalLoop.buildContext(MAIN_KEY);
  // The oldest would be scaled, but random bytes do not decode.
  const note = { type: "text", text: expect.stringContaining("could not be read") };
  expect(view.items.at(-1).message.content).toEqual([note, images[1], images[2]]);
});
