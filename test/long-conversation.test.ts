import "./support/skip-syncs.ts";
import { expect, test } from "vitest";
import { z } from "zod";
import { estimateMessageTokens } from "../src/context/estimate.ts";
import { sum } from "../src/platform/record.ts";
import { estimateRequestTokens } from "../src/testing/scripted-model.ts";
import { defineTool } from "../src/tools/tool.ts";
import { getContentText } from "../src/transcript/message.ts";
import { createHarness, expectWellFormed, hangForever, MAIN_KEY } from "./support/harness.ts";

const SEED = Number(process.env.SEED ?? 1);

/** Context window, turn count, ratio of real to estimated tokens, and compaction settings. 10,000 turns in all. */
const SCENARIOS = [
  [8000, 2500, 1, {}],
  [8000, 1000, 1.5, { mode: "safeguard", midTurnPrecheck: { enabled: false } }],
  [16_000, 2000, 0.7, { truncateAfterCompaction: true }],
  [32_000, 2000, 1.2, { keepRecentTokens: 30_000, reserveTokens: 1, reserveTokensFloor: 0 }],
  [128_000, 1500, 1, {}],
  [1_000_000, 1000, 1.1, {}],
];

const tokenCountCache = new WeakMap();

/** Caches each message's estimate: requests repeat earlier messages, and re-estimating would dominate the run time. */
function estimateTokensCached(request) {
  const getMessageTokens = (message) => {
    if (!tokenCountCache.has(message)) tokenCountCache.set(message, estimateMessageTokens(message));
    return tokenCountCache.get(message);
  };
  return estimateRequestTokens({ ...request, messages: [] }) + sum(request.messages, getMessageTokens);
}

test.each(SCENARIOS)(
  `seed ${SEED}, a window of %i, %i turns: all are answered and none is dropped`,
  { timeout: 100_000 },
  async (window, turnCount, tokenRatio, compaction) => {
    let randomState = SEED * 7919 + window + turnCount;
    const nextRandom = () => {
      randomState = (randomState * 48_271) % 2_147_483_647;
      return randomState / 2_147_483_647;
    };
    const pickRandom = (...choices) => choices[Math.floor(nextRandom() * choices.length)];
    const createFiller = (tokenCount) =>
      pickRandom("tide ", "潮", "😀 ", "src/a1.ts ").repeat(Math.ceil(tokenCount / 1.5));
    const sampleTokenCount = () =>
      nextRandom() < 0.01 ? window * 1.3 * nextRandom() : (window / 40) * nextRandom() ** 4;

    const extractMarkers = (messages) =>
      messages.flatMap(({ content }) => getContentText(content).match(/<\d+>/g) ?? []);
    const summarisedMarkers = new Set();
    const validationErrors = [];
    let summariserMode = "healthy";
    let onHang;
    const wrapScript = (script) => async (request) => {
      try {
        expectWellFormed(request);
      } catch (error) {
        validationErrors.push(error.message);
      }
      // Skips large requests that are well below the window, because summing them would dominate the run time.
      const tokenCount =
        window > 100_000 && request.promptTokens < window * 0.7
          ? 0
          : Math.ceil(estimateTokensCached(request) * tokenRatio);
      if (tokenCount > window)
        return { status: 400, error: `prompt is too long: ${tokenCount} tokens > ${window} maximum` };
      return { promptTokens: tokenCount, ...(await script(request)) };
    };
    const harness = await createHarness({
      window,
      config: { session: { reset: { mode: "off" } }, agents: { defaults: { compaction, timeoutSeconds: 0 } } },
      tools: [
        defineTool({
          name: "fetch",
          description: "",
          args: z.object({}),
          run: async () => createFiller(sampleTokenCount() * 2),
        }),
      ],
      script: wrapScript(() => {
        if (onHang && nextRandom() < 0.7) return onHang();
        return nextRandom() < 0.2
          ? { calls: Array.from({ length: pickRandom(1, 1, 3) }, () => ({ name: "fetch", arguments: {} })) }
          : { text: "Noted." };
      }),
      flush: wrapScript(({ messages }) =>
        messages.at(-1).role === "user"
          ? { calls: [{ name: "remember", arguments: { text: `Note ${randomState % 50}` } }] }
          : { text: "NO_REPLY" },
      ),
      summary: wrapScript(async ({ messages }) => {
        if (summariserMode === "down") return { status: pickRandom(500, 401), error: "down" };
        if (summariserMode === "empty") return { text: "" };
        if (summariserMode === "slow") await new Promise((resolve) => setTimeout(resolve, 8));
        for (const marker of extractMarkers(messages)) summarisedMarkers.add(marker);
        return { text: "Things were said." };
      }),
    });

    const sentMarkers = [];
    for (let turnIndex = 0; turnIndex < turnCount; turnIndex++) {
      if (nextRandom() < 0.02) summariserMode = pickRandom("healthy", "healthy", "slow", "down", "empty");
      harness.clock.advance(2000);
      const hangStarted = Promise.withResolvers();
      onHang = nextRandom() < 0.02 ? () => (hangStarted.resolve(), hangForever()) : undefined;
      sentMarkers.push(`<${turnIndex}>`);
      const outcome = harness.sendAndWait(`<${turnIndex}> ${createFiller(sampleTokenCount())}`);
      const isStopped = await Promise.race([hangStarted.promise.then(() => true), outcome.then(() => false)]);
      if (isStopped) await harness.sendAndWait("/stop");
      expect([turnIndex, (await outcome).kind, (await outcome).error]).toEqual([
        turnIndex,
        isStopped ? "aborted" : "replied",
        undefined,
      ]);
      harness.model.requests.length = harness.events.length = 0;
    }

    // Messages covered by a digest reach the summariser in the next successful compaction.
    summariserMode = "healthy";
    await harness.engine.waitUntilIdle();
    await harness.engine.sessions.compact(MAIN_KEY);
    const contextMarkers = new Set(extractMarkers((await harness.engine.sessions.getContextReport(MAIN_KEY)).messages));
    expect(sentMarkers.filter((marker) => !summarisedMarkers.has(marker) && !contextMarkers.has(marker))).toEqual([]);
    expect(validationErrors).toEqual([]);
    expect(harness.listFiles().filter((name) => name.includes(".reset."))).toEqual([]);
    const checkpoints = await harness.engine.sessions.listCheckpoints(MAIN_KEY, 10_000);
    expect(checkpoints.length).toBeGreaterThan(3);
    expect(checkpoints.filter(({ tokensBefore, tokensAfter }) => tokensAfter >= tokensBefore)).toEqual([]);
  },
);
