import { expect, test } from "vitest";
import { createHarness, repeatWord } from "../../test/support/harness.ts";
import { estimateRequestTokens } from "../testing/scripted-model.ts";
import { estimateTextTokens } from "./estimate.ts";

test("non-Latin scripts and code have more tokens per character than English", () => {
  const getTokensPerCharacter = (text) => estimateTextTokens(text.repeat(50)) / [...text.repeat(50)].length;
  expect(getTokensPerCharacter("The tide comes in twice a day. ")).toBeCloseTo(0.25, 1);
  expect(getTokensPerCharacter("潮汐每天两次。")).toBeCloseTo(1, 1);
  expect(getTokensPerCharacter("😀")).toBeGreaterThan(2);
  expect(getTokensPerCharacter('{"id":"7f682532-2a5e"},')).toBeGreaterThan(0.45);
});

test.each([0.6, 3])("the estimate is calibrated to a tokenizer with ratio %f, also after a restart", async (factor) => {
  const countTokens = (request) => Math.round(estimateRequestTokens(request) * factor);
  let harness = await createHarness({ script: (request) => ({ text: "ok", promptTokens: countTokens(request) }) });
  for (let turn = 0; turn < 3; turn++) await harness.sendAndWait(repeatWord(1000));
  harness = await harness.restart();
  await harness.sendAndWait(repeatWord(20_000));
  expect(harness.getLastRequest().promptTokens / countTokens(harness.getLastRequest())).toBeCloseTo(1, 1);
});

test.each([0, 10])("a session still compacts if the provider reports %i prompt tokens", async (promptTokens) => {
  const harness = await createHarness({ window: 8000, script: () => ({ text: "ok", promptTokens }) });
  for (let turn = 0; turn < 20; turn++) await harness.sendAndWait(repeatWord(600));
  expect(await harness.getRow()).toMatchObject({
    totalTokensFresh: false,
    compactionCount: expect.toSatisfy((count) => count > 1),
  });
  expect(Math.max(...harness.model.requests.map(estimateRequestTokens))).toBeLessThan(8000);
});
