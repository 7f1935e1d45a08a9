import { fileURLToPath } from "node:url";
import { describe, expect, test } from "vitest";
import { createCompactionConfig, sendMessagesUntil } from "../../test/support/compacting.ts";
import { createHarness, getPromptText, MAIN_KEY, repeatWord } from "../../test/support/harness.ts";

describe("safeguard mode and plugins", () => {
  const runCompaction = async (options) => {
    const harness = await createHarness(options);
    await sendMessagesUntil(harness, () => harness.model.requests.length === 6);
    const result = await harness.engine.sessions.compact(MAIN_KEY, "asked");
    return { harness, result, summaries: harness.listRequests("summary").map(getPromptText) };
  };
  const createPluginOptions = (source, compaction = { provider: "p" }) => ({
    files: { "p.mjs": source },
    config: { plugins: ["p.mjs"], ...createCompactionConfig(compaction) },
  });
  const createProviderOptions = (body) =>
    createPluginOptions(
      `export function register(api) { api.registerCompactionProvider({ id: "p", async summarize(params) { ${body} } }); }`,
    );

  test.each([
    [{}, 1],
    [{ mode: "safeguard" }, 2],
    [{ mode: "safeguard", qualityGuard: { maxRetries: 3 } }, 4],
    [{ mode: "safeguard", qualityGuard: { enabled: false } }, 1],
  ])("with %j a summary without headings is requested %i times and then accepted", async (compaction, requestCount) => {
    const { result, summaries } = await runCompaction({ config: createCompactionConfig(compaction) });
    expect(summaries).toHaveLength(requestCount);
    expect(result.summary.match(/User: .*? m\d/g)?.length ?? 0).toBe(compaction.mode ? 3 : 0);
  });

  test.each([
    [{}, true, /Copy every identifier.*asked/s],
    [{ identifierPolicy: "off", customInstructions: "Rhyme." }, false, /Rhyme.*asked/s],
    [{ identifierPolicy: "custom", identifierInstructions: "Keep tickets." }, false, /Keep tickets/],
  ])("%j reaches the summariser", async (compaction, isStrict, pattern) => {
    const { summaries } = await runCompaction({ config: createCompactionConfig(compaction) });
    expect([summaries[0].includes("Copy every identifier"), summaries[0]]).toEqual([
      isStrict,
      expect.stringMatching(pattern),
    ]);
  });

  test("the example plugin summarises without a model, and its hook cancels a compaction", async () => {
    const path = fileURLToPath(new URL("../../examples/first-lines-plugin.mjs", import.meta.url));
    const config = { plugins: { load: { paths: [path] } }, ...createCompactionConfig({ provider: "first-lines" }) };
    const { harness, result, summaries } = await runCompaction({ config, window: 16_000 });
    expect([result.summary, summaries]).toEqual([expect.stringMatching(/^- .*m0 tide.*## The last turns/s), []]);
    await harness.sendAndWait(repeatWord(12_500), "verbatim");
    await harness.engine.waitUntilIdle();
    expect(harness.logs).toContainEqual(expect.stringMatching(/cancelled the compaction/));
  });

  test("a provider receives the instructions and the identifier policy", async () => {
    const { result } = await runCompaction(
      createProviderOptions(
        "return JSON.stringify([params.messages.length, params.customInstructions, params.summarizationInstructions]);",
      ),
    );
    expect(result.summary).toContain('[12,"asked",{"identifierPolicy":"strict"}]');
  });

  test.each(['throw new Error("broken");', 'return "";', "return undefined;"])(
    "a provider that does %s falls back",
    async (body) => {
      const { harness, result } = await runCompaction(createProviderOptions(body));
      expect([result.summary, harness.logs]).toEqual([
        expect.stringMatching(/^A summary/),
        [expect.stringMatching(/provider p failed/)],
      ]);
    },
  );

  test("a provider's abort error propagates without a fallback", async () => {
    const { result, summaries } = await runCompaction(createProviderOptions("AbortSignal.abort().throwIfAborted();"));
    expect([result.compacted, summaries]).toEqual([false, []]);
  });

  test("a hook can supply the summary", async () => {
    const { result } = await runCompaction(
      createPluginOptions(
        'export default (api) => api.on("session_before_compact", (e) => ({ summary: e.reason }));',
        {},
      ),
    );
    expect(result.summary).toMatch(/^manual/);
  });

  test("startup fails if a plugin does not load or the provider is not registered", async () => {
    await expect(createHarness(createPluginOptions("export const x = 1;"))).rejects.toThrow(
      /plugin p.mjs:\n.*no register function/,
    );
    await expect(createHarness({ config: createCompactionConfig({ provider: "p" }) })).rejects.toThrow(
      /no plugin registers "p"/,
    );
  });
});
