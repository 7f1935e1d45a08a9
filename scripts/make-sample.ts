// Writes test/samples/format-<n>, a small state directory from an invented conversation, or with `--postgres` the same
// conversation as the SQL dump test/samples/postgres-<schema version>.sql. A stored sample is never regenerated: it
// represents users' data, which every later version must open.

import { execFileSync } from "node:child_process";
import { cpSync, existsSync, mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { DatabaseSync } from "node:sqlite";
import { setTimeout as sleep } from "node:timers/promises";
import { parseArgs } from "node:util";
import { parseConfig } from "../src/config/config.ts";
import { openEngine } from "../src/engine/open-engine.ts";
import { DIRECTORY_FORMAT } from "../src/storage/files/format.ts";
import type { Storage } from "../src/storage/storage.ts";
import { FakeClock } from "../src/testing/fake-clock.ts";
import { scriptedModel } from "../src/testing/scripted-model.ts";
import { startPostgres } from "../test/support/postgres.ts";

const PLACEHOLDER_DIRECTORY = "/var/lib/tidemark";
const SETTINGS = {
  agents: { defaults: { userTimezone: "UTC", compaction: { keepRecentTokens: 20 } } },
  session: { reset: { mode: "off" } },
};

const SAMPLES_DIRECTORY = join(import.meta.dirname, "../test/samples");

const { values } = parseArgs({ options: { postgres: { type: "boolean" } } });
const stateDirectory = mkdtempSync(join(tmpdir(), "tidemark-sample-"));
try {
  await (values.postgres ? writePostgresSample() : writeDirectorySample());
} finally {
  rmSync(stateDirectory, { recursive: true });
}

async function writeDirectorySample(): Promise<void> {
  const outputDirectory = join(SAMPLES_DIRECTORY, `format-${DIRECTORY_FORMAT}`);
  if (existsSync(outputDirectory))
    throw new Error(`${outputDirectory} exists. A new sample needs a new DIRECTORY_FORMAT.`);
  writeFileSync(join(stateDirectory, "tidemark.json"), `${JSON.stringify(SETTINGS, null, 2)}\n`);
  await runConversation(SETTINGS);
  replaceTemporaryPath();
  cpSync(stateDirectory, outputDirectory, {
    recursive: true,
    filter: (path) => !/search\.sqlite|owner\.lock/.test(path),
  });
}

async function writePostgresSample(): Promise<void> {
  const { url, remove } = await startPostgres();
  try {
    await runConversation({ ...SETTINGS, storage: { url } });
    const runClient = (command: string, ...args: string[]): string =>
      execFileSync(command, [...args, url], { encoding: "utf8" });
    const version = runClient("psql", "-XAtc", "SELECT max(version) FROM tidemark.migrations").trim();
    // Without comments and psql's meta-commands, any driver can run the dump. The queue's table `instance`
    // describes the host, so its rows are omitted.
    const dump = runClient("pg_dump", "--inserts", "--no-owner", "--no-privileges", "--exclude-table-data=*.instance")
      .replace(/^(--|\\(un)?restrict ).*\n/gm, "")
      .replace(/\n{3,}/g, "\n\n")
      .replaceAll(stateDirectory, PLACEHOLDER_DIRECTORY);
    writeFileSync(join(SAMPLES_DIRECTORY, `postgres-${version}.sql`), dump.trimStart(), { flag: "wx" });
  } finally {
    await remove();
  }
}

async function addFilesAndImportedSession(storage: Storage, now: number): Promise<void> {
  await storage.getDirectory("main", "owner").write("plans/rigging.txt", "Wanten: 6 mm, überholt ⛵\n");
  await storage.importer.addFile("main", "logo.bin", { bytes: Buffer.from([0, 255, 39, 92]), isExecutable: true });
  const timestamp = new Date(now).toISOString();
  const message = { role: "user", content: "The lighthouse is automatic.", timestamp: now };
  const line = `${JSON.stringify({ type: "message", id: "0000000a", parentId: null, timestamp, message })}\n`;
  const header = { type: "session", version: 4, id: "imported", timestamp, cwd: stateDirectory } as const;
  const transcripts = [{ header, endedAt: now, readBody: () => [Buffer.from(line)] }];
  const row = { sessionId: header.id, updatedAt: now, label: "Überfahrt" };
  await storage.importer.addSessions(
    [{ key: "agent:main:imported", audience: "owner", row, transcripts, records: [] }],
    () => {},
  );
}

async function runConversation(settings: object): Promise<void> {
  const [config, clock] = [parseConfig(settings, stateDirectory), new FakeClock(Date.UTC(2027, 2, 10, 12))];
  const model = scriptedModel(({ purpose, messages }) => {
    if (purpose !== "turn") return purpose === "summary" ? "The boat is being fitted out." : "NO_REPLY";
    const lastMessageJson = JSON.stringify(messages.at(-1));
    if (lastMessageJson.includes("How do I")) return "Go with the grain, and take your time. ".repeat(30);
    return lastMessageJson.includes("Remember")
      ? { calls: [{ name: "remember", arguments: { text: "The hull is green." } }] }
      : "Noted.";
  });
  const engine = await openEngine({ config, clock, log: console, models: [model] });
  const { storage } = engine;
  await engine.resume();
  const sendMessage = async (text: string): Promise<unknown> =>
    engine.chat.waitForOutcome(await engine.chat.send("main", { text }));
  for (const text of ["The spare key is under the anchor.", "/new", "/pin Use metres.", "Remember the hull's colour."])
    await sendMessage(text);
  for (const part of ["mast", "keel", "rudder"]) await sendMessage(`How do I sand the ${part}?`);
  const compaction = await engine.sessions.compact("main");
  if (!compaction.compacted) throw new Error(compaction.reason);
  const chat = { channel: "telegram", chatType: "direct", chatId: "7", senderId: "7" } as const;
  await engine.chat.waitForOutcome(await engine.chat.receive({ ...chat, messageId: "1", text: "Remember my boat." }));
  const job = await engine.cron.add({
    name: "Tides",
    schedule: { kind: "every", everyMs: 3_600_000 },
    payload: { kind: "agentTurn", message: "Report the tide." },
    delivery: { channel: "telegram", to: "7" },
  });
  await engine.waitUntilIdle();
  clock.advance(3_600_000);
  // On Postgres the job's turn goes through the job queue, which `idle` does not wait for.
  while ((await engine.cron.listRuns(job.id)).length === 0) await sleep(50);
  await engine.waitUntilIdle();
  await addFilesAndImportedSession(storage, clock.now());
  await engine.sessions.search({ query: "anchor", limit: 1, waitMs: 20_000 });
  // Acknowledged and not yet answered. A retired gateway leaves its queue job pending.
  storage.cluster?.stopWorker();
  const pendingInput = { runId: "waiting", receivedAt: clock.now(), text: "When is the launch?" };
  await storage.acceptInput(
    "agent:main:main",
    { ...pendingInput, sender: { isOwner: true }, queueMode: "followup" },
    1,
  );
  await engine.close();
}

/** Replaces the temporary directory's path in rows and transcript headers with `PLACEHOLDER_DIRECTORY`. */
function replaceTemporaryPath(): void {
  const journal = new DatabaseSync(join(stateDirectory, "journal.sqlite"));
  journal.prepare("UPDATE rows SET row = replace(row, ?, ?)").run(stateDirectory, PLACEHOLDER_DIRECTORY);
  journal.exec("UPDATE stores SET signature = '1:1:1'; VACUUM");
  journal.close();
  for (const entry of readdirSync(stateDirectory, { recursive: true, withFileTypes: true })) {
    const path = join(entry.parentPath, entry.name);
    if (entry.isFile() && entry.name.includes(".json"))
      writeFileSync(path, readFileSync(path, "utf8").replaceAll(stateDirectory, PLACEHOLDER_DIRECTORY));
  }
}
