import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { createHarness, MAIN_KEY, toolCallEchoScript } from "../support/harness.ts";
import { createModelConfig, startModelServer } from "../support/model-server.ts";
import { createStorageConfig, startPostgres } from "../support/postgres.ts";
import { createEnvironment, createMessageSender, getReplyText, runCli } from "../support/processes.ts";
import { createTempDirectory, findFilesContaining } from "../support/scratch.ts";
import { runFaultCampaign } from "./fault-campaign.ts";
import { Fleet } from "./fleet.ts";

async function createFleet(storageConfig) {
  const model = await startModelServer(({ text }) => `re: ${text}`);
  const fleet = new Fleet({ ...createModelConfig(model.baseUrl), ...storageConfig });
  onTestFinished(() => fleet.close().finally(model.close));
  return fleet;
}

async function getCliOutput(args, env) {
  const { code, stdout, stderr } = await runCli(args, env);
  expect(code, stderr).toBe(0);
  return stdout;
}

test("every message is answered once and in order, through restarts, a kill and a pause", async () => {
  // The pause exceeds the lease duration.
  expect((await runFaultCampaign(15_000)).messages).toBeGreaterThan(100);
}, 240_000);

test("while the database is down, a message is rejected and not acknowledged", async () => {
  const postgres = await startPostgres(["fsync=off"]);
  onTestFinished(postgres.remove);
  const fleet = await createFleet({ storage: { url: postgres.url.replace("@", ":hunter2secret@") } });
  const { client, server } = await fleet.start();
  await postgres.stop();
  await expect(createMessageSender(client)("main", "lost?")).rejects.toThrow(
    /Cannot reach the database postgres:\/\/127/,
  );
  const startResult = await runCli(["gateway", "--port", "0"], fleet.createMachineEnvironment());
  expect([startResult.code, startResult.stderr]).toEqual([1, expect.stringContaining("Cannot reach the database")]);
  await postgres.start();
  expect(getReplyText(await createMessageSender(client)("main", "back"))).toBe("re: back");
  expect((await client.call("chat.history", { sessionKey: "main" })).messages).toHaveLength(2);
  expect(server.output() + startResult.stderr).not.toContain("hunter2secret");
}, 60_000);

test("a state directory survives import and backup unchanged, and erasure applies to the imported data", async () => {
  const fileOptions = { config: { storage: {} }, script: toolCallEchoScript };
  const sourceHarness = await createHarness(fileOptions);
  for (const text of ["An earlier session \0 \ud83d", "/new", "/pin The boat is blue.", "The harbour opens at six."])
    await sourceHarness.sendAndWait(text);
  await sourceHarness.sendAndWait(JSON.stringify({ tool: "remember", text: "The mooring is number nine." }));
  await sourceHarness.receiveAndWait({ senderId: "7", chatId: "7", text: "My cat is called Zanzibar." });
  await sourceHarness.engine.cron.add({
    ...{ name: "Tides", schedule: { kind: "every", everyMs: 3_600_000 }, sessionTarget: "isolated" },
    payload: { kind: "agentTurn", message: "Check the tide." },
  });
  await sourceHarness.engine.waitUntilIdle();
  const readState = async ({ storage, readHistory }) => {
    const keys = (await storage.listRows({ limit: 9 })).rows.map(({ key }) => key).sort();
    const notes = storage.getDirectory("main", "owner");
    return {
      sessions: await Array.fromAsync(keys, async (key) => ({
        ...{ key, history: await readHistory(key), pins: await storage.listPins(key) },
        row: { ...(await storage.getRow(key)), sessionFile: undefined, earlierSessionFile: undefined },
        past: await Array.fromAsync(storage.listSessions(key), ({ walkBranch, ...session }) => session),
      })),
      notes: await Array.fromAsync(await notes.list("memory"), (name) => notes.read(`memory/${name}`)),
      jobs: JSON.parse(await storage.jobs.read()).jobs,
      spent: await storage.spending.getTotals({ period: "", agentId: "main" }),
    };
  };
  const expected = await readState(sourceHarness);
  await sourceHarness.engine.close();

  const env = (await createFleet(createStorageConfig(sourceHarness.dir))).createMachineEnvironment();
  expect(await getCliOutput(["import", sourceHarness.dir], env)).toMatch(/^Copied 2 sessions, 3 transcripts/);
  expect(await getCliOutput(["import", sourceHarness.dir], env)).toMatch(/^Copied 0 sessions/);
  expect(await getCliOutput(["sessions", "search", "harbour"], env)).toContain("opens at six");
  const backupDirectory = join(createTempDirectory(), "backup");
  await getCliOutput(["backup", backupDirectory], env);
  const readTranscripts = (stateDirectory) => {
    const sessionsDirectory = join(stateDirectory, "agents/main/sessions");
    const names = readdirSync(sessionsDirectory).filter((name) => name.includes(".jsonl"));
    return names.sort().map((name) => [name, readFileSync(join(sessionsDirectory, name), "utf8")]);
  };
  expect(readTranscripts(backupDirectory)).toEqual(readTranscripts(sourceHarness.dir));
  expect(await getCliOutput(["sessions", "show", MAIN_KEY], createEnvironment(backupDirectory))).toContain(
    "opens at six",
  );
  expect(
    await readState(await createHarness({ ...fileOptions, dir: backupDirectory, clock: sourceHarness.clock })),
  ).toEqual(expected);

  await getCliOutput(["people", "forget", "telegram:7", "--yes"], env);
  const backupAfterErasure = join(createTempDirectory(), "backup");
  await getCliOutput(["backup", backupAfterErasure], env);
  expect([
    findFilesContaining(backupAfterErasure, "Zanzibar"),
    findFilesContaining(backupAfterErasure, "harbour").length > 0,
  ]).toEqual([[], true]);
}, 60_000);
