import { defineConfig } from "vitest/config";

export default defineConfig({ test: { include: ["test/llama/*.test.ts"], testTimeout: 600_000 } });
