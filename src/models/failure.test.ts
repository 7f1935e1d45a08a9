import { readFileSync } from "node:fs";
import { describe, expect, test } from "vitest";
import { createHarness, MAIN_KEY, repeatWord } from "../../test/support/harness.ts";
import { DATA_TITLE_SUFFIX, getDataPath, isDataMissing } from "../../test/support/test-data.ts";
import { DAY_MS } from "../platform/clock.ts";
import { scriptedModel } from "../testing/scripted-model.ts";
import { classifyFailure } from "./failure.ts";

const classifyError = (status, message, promptTokens = 1000) =>
  classifyFailure({ status, message }, { promptTokens, maxTokens: 16_384, window: 100_000 });

// Model-written variations of provider errors, with model-labelled classes.
test.each([
  [
    400,
    "request (3052 tokens) exceeds the available context size (2048 tokens), try increasing it",
    { class: "overflow", limit: 2048, promptTokens: 3052 },
  ],
  [
    400,
    "Input of 140,211 tokens is over the 131,072-token limit of model-2027-01",
    { class: "overflow", limit: 131_072, promptTokens: 140_211 },
  ],
  [422, "`inputs` tokens + `max_new_tokens` must be <= 4096. Given: 4500 `inputs` tokens", { class: "overflow" }],
  [
    400,
    "input length and `max_tokens` exceed context limit: 198000 + 8192 > 200000",
    { class: "overflow", limit: 200_000 },
  ],
  [400, "The conversation does not fit in the model's window", { class: "overflow" }],
  [500, "Sequence length 9000 is longer than the maximum of 8192", { class: "overflow", limit: 8192 }],
  [400, "Die Eingabe hat 9000 Tokens, erlaubt sind 8192", { class: "overflow" }],
  [413, "<html>413 Request Entity Too Large</html>", { class: "bytes" }],
  [
    400,
    "max_tokens: 64000 > 8192, which is the maximum allowed number of output tokens",
    { class: "output_cap", outputCap: 8192 },
  ],
  [
    400,
    "max_tokens is too large: 9000. This model supports at most 4096 completion tokens",
    { class: "output_cap", outputCap: 4096 },
  ],
  [
    429,
    "Quota exceeded for metric input_token_count, limit: 250000. Check your plan and billing details. Please retry in 20s",
    { class: "rate_limit" },
  ],
  [429, "You exceeded your current quota, please check your plan and billing details.", { class: "billing" }],
  [400, "Your credit balance is too low to access the API", { class: "billing" }],
  [400, "An assistant message with 'tool_calls' must be followed by tool messages", { class: "history" }],
  [400, "messages.3.content.1.tool_use.id: String should have at most 64 characters, length 70", { class: "history" }],
  [504, "context deadline exceeded", { class: "transient" }],
  [529, "Overloaded", { class: "transient" }],
  [undefined, "Connection error.", { class: "transient" }],
  [404, "The model `gpt-0` does not exist", { class: "access" }],
  [
    422,
    "`inputs` tokens + `max_new_tokens` must be <= 16385. Given: 9000 `inputs` tokens and 8000 `max_new_tokens`",
    { class: "overflow", limit: 16_385, promptTokens: 9000 },
  ],
  [
    400,
    "Invalid 'messages': array too long. Expected an array with maximum length 2048, but got 2051",
    { class: "bytes" },
  ],
  [400, "The input is over the maximum length of 10000 characters", { class: "bytes" }],
  [400, "Invalid 'messages[7].tool_calls[0].id': string too long. Expected maximum length 40", { class: "history" }],
  [400, "thinking.budget_tokens: Input should be greater than or equal to 1024", { class: "request" }],
  [503, "Server is at maximum capacity for long context requests, try later", { class: "transient" }],
  [500, "Context size has been exceeded.", { class: "overflow" }],
  [
    400,
    "`max_tokens` must be at most `8192`, and is less than the `context_window`",
    { class: "output_cap", outputCap: 8192 },
  ],
  [
    400,
    "maxOutputTokens value of 16384 but the range is from 1 (inclusive) to 8193 (exclusive)",
    { class: "output_cap", outputCap: 8192 },
  ],
  [400, "The maximum tokens you requested exceeds the model limit of 4096", { class: "output_cap", outputCap: 4096 }],
  [
    400,
    "The maximum context length is 16384 tokens. Your prompt contains 250000 characters (more than 198144 characters). (parameter=input_text, value=250000)",
    { class: "overflow", limit: 16_384, promptTokens: undefined },
  ],
  [
    400,
    "The maximum context length is 16384 tokens. You requested 4000 output tokens and your prompt contains at least 12385 input tokens, for a total of at least 16385 tokens.",
    { class: "overflow", limit: 16_384, promptTokens: 12_385 },
  ],
  [
    429,
    "Request too large on output tokens per minute (OTPM): Limit 4000, Requested 16384",
    { class: "output_cap", outputCap: 4000 },
  ],
  [429, "Request too large on tokens per min (TPM): Limit 15000, Requested 16384", { affordableTokens: 3000 }],
  [400, "temperature must be at most 2", { class: "request" }],
])("%s %s", (status, message, expected) => {
  expect(classifyError(status, message, 9000)).toMatchObject(expected);
});

test("a 400 without a message is an overflow only if the prompt is near the window", () => {
  expect([1000, 95_000].map((tokens) => classifyError(400, "400 status code (no body)", tokens).class)).toEqual([
    "request",
    "overflow",
  ]);
});

test.skipIf(isDataMissing)(`errors recorded from providers are classified correctly${DATA_TITLE_SUFFIX}`, () => {
  const data = JSON.parse(readFileSync(getDataPath("provider-errors.json"), "utf8"));
  const classesByKind = {
    context: ["overflow"],
    input_plus_output: ["overflow", "output_cap"],
    request_over_rate_cap: ["over_rate_cap"],
    history_shape: ["history"],
  };
  const misclassifiedRows = (data.rows ?? data).filter(
    ({ status, message, kind }) =>
      !(classesByKind[kind] ?? [kind]).includes(classifyError(status ?? undefined, message).class),
  );
  expect(misclassifiedRows).toEqual([]);
});

test("an output cap is applied and remembered, without a compaction", async () => {
  const harness = await createHarness({
    script: ({ maxTokens }) =>
      maxTokens > 1000 ? { error: "Range of max_tokens should be [1, 1000]", status: 400 } : "ok",
  });
  await harness.sendAndWait("one");
  await harness.sendAndWait("two");
  expect(harness.model.requests.map(({ maxTokens }) => maxTokens)).toEqual([8192, 1000, 1000]);
});

test("overflow errors without numbers do not lower the window below an accepted prompt", async () => {
  let rejectionCount = 0;
  const harness = await createHarness({
    script: () => (rejectionCount-- > 0 ? { error: "The context window is full", status: 400 } : "ok"),
  });
  await harness.sendAndWait(repeatWord(30_000), "large");
  for (const key of ["a", "b"]) {
    rejectionCount = 1;
    expect(await harness.sendAndWait(repeatWord(5000), key)).toMatchObject({ text: "ok" });
  }
  expect(harness.model.window).toBe(200_000);
});

const QUOTA_MESSAGE = "You exceeded your current quota, please check your plan and billing details.";

test.each([
  [`${QUOTA_MESSAGE} Quota exceeded for metric: requests, limit: 5. Please retry in 20.4113s.`, 20_412],
  [`${QUOTA_MESSAGE} \\"quotaId\\": \\"RequestsPerMinute\\", \\"retryDelay\\": \\"31s\\"`, 31_000],
  ["Rate limit reached on tokens per min. Please try again in 640ms.", 640],
  ["Rate limit is exceeded. Please retry after 6 seconds.", 6000],
])("a retry delay in the error message is applied: %s", async (error, expectedDelayMs) => {
  const harness = await createHarness({
    script: () => (harness.model.requests.length > 1 ? "ok" : { error, status: 429 }),
  });
  const startTime = harness.clock.now();
  expect([(await harness.sendAndWait("hi")).text, harness.clock.now() - startTime]).toEqual(["ok", expectedDelayMs]);
});

test.each([
  `${QUOTA_MESSAGE} Please retry in 20s. "quotaId": "GenerateRequestsPerDayPerProjectPerModel-FreeTier"`,
  `${QUOTA_MESSAGE} Quota exceeded for metric: requests, limit: 0, model: pro. Please retry in 20s.`,
  "Rate limit reached on tokens per day (TPD): Limit 200000, Used 199500. Please try again in 7m12.5s.",
  "This request requires more credits, or fewer max_tokens. You requested up to 8192 tokens, but can only afford 40.",
  "Request too large on tokens per minute (TPM): Limit 500, Requested 42136, please reduce your message size",
])("an error that a short delay or a lower maxTokens cannot resolve is not retried: %s", async (error) => {
  const harness = await createHarness({ script: () => ({ error, status: 429 }) });
  expect([(await harness.sendAndWait("hi")).kind, harness.model.requests.length]).toEqual(["failed", 1]);
});

test.each([
  [
    413,
    (totalTokens) =>
      `Request too large on tokens per minute (TPM): Limit 8000, Requested ${totalTokens}, please reduce`,
  ],
  [402, () => "This request requires more credits, or fewer max_tokens. You requested more, but can only afford 5000."],
])("a %i caused by maxTokens is retried with a lower value, for that call only", async (status, formatError) => {
  const harness = await createHarness({
    script: ({ promptTokens, maxTokens }) =>
      promptTokens + maxTokens > 8000 ? { status, error: formatError(promptTokens + maxTokens) } : "ok",
  });
  expect([(await harness.sendAndWait("hi")).text, harness.model.requests.length, harness.model.maxTokens]).toEqual([
    "ok",
    2,
    8192,
  ]);
});

describe("a prompt above the tokens-per-minute limit", () => {
  const formatTooLargeError = (limit, totalTokens) =>
    `Request too large on tokens per min (TPM): Limit ${limit}, Requested ${totalTokens}.`;
  const formatRateLimitError = (limit) =>
    `This would exceed the rate limit of ${limit} input tokens per minute. Try again in 20s.`;
  const formatQuotaError = (limit) =>
    `${QUOTA_MESSAGE} Metric: input_token_count, limit: ${limit}, model: m. Please retry in 20s.`;
  const getWindow = async (harness, key = MAIN_KEY) => (await harness.engine.sessions.getContextReport(key)).window;

  /** Builds a session of about 40,000 tokens, and then limits its account to `limit` tokens per minute. */
  async function createRateLimitedSession(
    limit,
    { formatError = formatTooLargeError, countTokens = (request) => request.promptTokens, ...options } = {},
  ) {
    const account = { limit: Number.POSITIVE_INFINITY };
    const createScript = (text) => (request) =>
      !request.credential && countTokens(request) > account.limit
        ? { status: 429, error: formatError(account.limit, countTokens(request)) }
        : text;
    const harness = await createHarness({
      script: createScript("ok"),
      summary: createScript("A summary."),
      ...options,
    });
    for (let turn = 0; turn < 8; turn++) await harness.sendAndWait(repeatWord(5000));
    account.limit = limit;
    return harness;
  }

  test.each([
    ["states the requested tokens", 30_000, {}],
    [
      "includes maxTokens in its count",
      8000,
      { countTokens: ({ promptTokens, maxTokens }) => promptTokens + maxTokens },
    ],
    ["counts more tokens than estimated", 20_000, { countTokens: ({ promptTokens }) => Math.ceil(promptTokens * 1.5) }],
    ["reports an ordinary rate limit", 30_000, { formatError: formatRateLimitError }],
    ["reports a quota error", 16_000, { formatError: formatQuotaError }],
  ])("is compacted if the provider %s", async (_, limit, options) => {
    const harness = await createRateLimitedSession(limit, options);
    for (let turn = 0; turn < 6; turn++)
      expect(await harness.sendAndWait(repeatWord(limit / 8))).toMatchObject({ text: "ok" });
    expect(await getWindow(harness)).toBeLessThan(limit);
    expect(harness.logs).toEqual([expect.stringContaining(`${limit} tokens a minute`)]);
  });

  test("lowers the window for that API key only, and for one day", async () => {
    const harness = await createRateLimitedSession(30_000, {
      config: { auth: { profiles: { work: { provider: "test", apiKey: "key" } } } },
    });
    await harness.sendAndWait("hi");
    await harness.sendAndWait("hi", "work");
    await harness.engine.sessions.patch("work", { authProfileOverride: "work" });
    expect([await getWindow(harness), await getWindow(harness, "work")]).toEqual([27_000, 200_000]);
    harness.clock.advance(DAY_MS);
    expect(await getWindow(harness)).toBe(200_000);
  });

  test.each([
    [30_000, ["fallback", "ok"]],
    [4200, ["fallback", "fallback"]],
  ])(
    "of %i uses the fallback, and then the primary model if the tools fit the limit",
    async (limit, expectedReplies) => {
      const harness = await createRateLimitedSession(limit, {
        models: [scriptedModel(() => "fallback", { id: "fallback" })],
        tools: [{ name: "big", description: repeatWord(2000), parameters: { type: "object" }, run: async () => "" }],
        config: { agents: { defaults: { model: { primary: "test/scripted", fallbacks: ["test/fallback"] } } } },
      });
      expect([(await harness.sendAndWait("one")).text, (await harness.sendAndWait("two")).text]).toEqual(
        expectedReplies,
      );
    },
  );

  test.each([
    [
      "earlier requests exhausted the limit",
      "Rate limit reached on tokens per min (TPM): Limit 50000, Used 20000, Requested 40000.",
      9,
    ],
    ["the prompt is below the limit", formatRateLimitError(50_000), 9],
    ["a retry succeeds, as it can with a cached prompt", formatRateLimitError(30_000), 2],
  ])("is not inferred if %s", async (_, error, errorCount) => {
    let rejectionCount = 0;
    const harness = await createHarness({ script: () => (rejectionCount-- > 0 ? { status: 429, error } : "ok") });
    await harness.sendAndWait(repeatWord(40_000));
    rejectionCount = errorCount;
    await harness.sendAndWait("hi");
    expect([await getWindow(harness), (await harness.getRow()).compactionCount]).toEqual([200_000, 0]);
  });

  test.each([
    ["is an ordinary rate limit while Anthropic has it cached", 0, 200_000],
    ["is compacted once that cache has expired", 600_000, 27_000],
  ])("%s", async (_, pauseMs, window) => {
    let isLimited = false;
    const script = ({ promptTokens }) =>
      isLimited && promptTokens > 30_000 ? { status: 429, error: formatRateLimitError(30_000) } : "ok";
    const harness = await createHarness({ script });
    const { call } = harness.model;
    harness.model.call = async (request) => {
      const { message, ...rest } = await call(request);
      const usage = { ...message.usage, input: 0, cacheWrite: message.usage.input };
      return { ...rest, message: { ...message, api: "anthropic-messages", usage, timestamp: harness.clock.now() } };
    };
    await harness.sendAndWait(repeatWord(40_000));
    harness.clock.advance(pauseMs);
    isLimited = true;
    await harness.sendAndWait("hi");
    expect(await getWindow(harness)).toBe(window);
  });
});
