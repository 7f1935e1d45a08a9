import { defineConfig } from "vitest/config";

export default defineConfig({
  test: {
    include: ["src/**/*.test.ts", "test/*.test.ts"],
    // It takes about a minute, and runs with `npm run test:faults`.
    exclude: ["test/long-conversation.test.ts"],
    setupFiles: ["test/support/setup.ts"],
    testTimeout: 30_000,
    maxWorkers: 2,
  },
});
