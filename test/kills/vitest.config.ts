import { defineConfig } from "vitest/config";

export default defineConfig({
  test: {
    include: ["test/kills/*.test.ts", "test/long-conversation.test.ts"],
    testTimeout: 60_000,
    expect: { poll: { timeout: 20_000 } },
  },
});
