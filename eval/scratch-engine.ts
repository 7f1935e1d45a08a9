import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { parseConfig } from "../src/config/config.ts";
import type { Engine } from "../src/engine/engine.ts";
import { openEngine } from "../src/engine/open-engine.ts";
import { systemClock } from "../src/platform/clock.ts";
import { importStateDirectory } from "../src/storage/migration/import-state-directory.ts";
import { openStorage } from "../src/storage/open-storage.ts";
import { PostgresStorage } from "../src/storage/postgres/postgres-storage.ts";
import { scriptedModel } from "../src/testing/scripted-model.ts";
import { toJsonl } from "../test/support/jsonl.ts";
import { createStorageConfig } from "../test/support/postgres.ts";

/** Calls `callback` with an engine whose main transcript is `lines` and whose summaries are a constant text. */
export async function withSession<T>(
  lines: readonly object[],
  windowTokens: number,
  callback: (engine: Engine) => Promise<T>,
): Promise<T> {
  const stateDirectory = mkdtempSync(join(tmpdir(), "tidemark-eval-"));
  const sessionsDirectory = join(stateDirectory, "agents/main/sessions");
  mkdirSync(sessionsDirectory, { recursive: true });
  writeFileSync(join(sessionsDirectory, "s.jsonl"), toJsonl(lines));
  writeFileSync(
    join(sessionsDirectory, "sessions.json"),
    JSON.stringify({ "agent:main:main": { sessionId: "s", updatedAt: Date.now() } }),
  );
  const settings = { agents: { defaults: { compaction: { memoryFlush: { enabled: false } } } } };
  const config = parseConfig({ ...settings, ...createStorageConfig(stateDirectory) }, stateDirectory);
  const log = { ...console, info: (): void => {} };
  const engine = await openEngine({
    config,
    log,
    models: [scriptedModel(() => "Some work was done.", { window: windowTokens })],
  });
  const { storage } = engine;
  if (storage instanceof PostgresStorage) {
    const fileStorageConfig = parseConfig(settings, stateDirectory);
    await (await openStorage({ config: fileStorageConfig, log, clock: systemClock })).close();
    await importStateDirectory(fileStorageConfig, storage.database, { dryRun: false });
  }
  try {
    return await callback(engine);
  } finally {
    await engine.close();
    rmSync(stateDirectory, { recursive: true });
  }
}
