import { defineConfig } from "vitest/config";

/** The storage contract, and the engine tests that neither write nor read state files directly. */
const SHARED_TESTS = [
  "channels/telegram/telegram",
  "commands/{commands,reset-interrupt}",
  "context/{meter,pruning}",
  "engine/delivery/outbox-order",
  "engine/people/identity-migration",
  "gateway/{gateway,metrics}",
  "library/input-fidelity",
  "models/usage-tracking",
  "queue/queue",
  "sessions/reply-text",
  "storage/storage",
  "turn/delivery",
];

export default defineConfig({
  test: {
    include: ["test/postgres/*.test.ts", ...SHARED_TESTS.map((name) => `src/${name}.test.ts`)],
    globalSetup: ["test/postgres/server.ts"],
    setupFiles: ["test/support/setup.ts"],
    testTimeout: 30_000,
    maxWorkers: 2,
  },
});
