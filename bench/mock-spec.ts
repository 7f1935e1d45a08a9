import type { Model } from "@earendil-works/pi-ai";

/** Returns the mock model's definition for direct pi-ai calls. */
export function createMockSpec(baseUrl: string): Model<"openai-completions"> {
  const cost = { input: 0, output: 0, cacheRead: 0, cacheWrite: 0 };
  const identity = { id: "mock", name: "mock", provider: "mock", api: "openai-completions" } as const;
  return { ...identity, baseUrl, cost, reasoning: false, input: ["text"], contextWindow: 200_000, maxTokens: 8192 };
}

/** In the instructions for a summary, this text makes the mock model skip its 3 s delay. */
export const SKIP_DELAY_INSTRUCTION = "Answer at once.";
