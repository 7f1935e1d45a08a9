import { writeFileSync } from "node:fs";
import pg from "pg";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { createHarness, MAIN_KEY } from "../support/harness.ts";
import { createStorageConfig, type Postgres, startPostgres } from "../support/postgres.ts";
import { createMessageSender, getReplyText, runCli } from "../support/processes.ts";
import { Fleet } from "./fleet.ts";

const PASSWORD = "12/hunter#2@ ü%";
let postgres: Postgres;

beforeAll(async () => {
  postgres = await startPostgres(["fsync=off"]);
  const admin = new pg.Client(postgres.url);
  await admin.connect();
  await admin.query(`CREATE ROLE bot LOGIN PASSWORD '${PASSWORD}'`);
  for (const schema of ["given", "given_jobs", "half"]) await admin.query(`CREATE SCHEMA ${schema} AUTHORIZATION bot`);
  writeFileSync((await admin.query("SHOW hba_file")).rows[0].hba_file, "host all all 127.0.0.1/32 scram-sha-256\n");
  await admin.query("SELECT pg_reload_conf()");
  await admin.end();
}, 30_000);
afterAll(() => postgres.remove());

function createFleet(config) {
  const fleet = new Fleet({ agents: { defaults: { model: "offline" } }, ...config });
  onTestFinished(() => fleet.close());
  return fleet;
}

function createBotRoleFleet(password, schema = "given") {
  return createFleet({ storage: { url: postgres.url.replace("tidemark@", `bot:${password}@`), schema } });
}

test("a role that only owns the two schemas can run a gateway", async () => {
  const { client } = await createBotRoleFleet(encodeURIComponent(PASSWORD)).start();
  expect(getReplyText(await createMessageSender(client)("main", "hi"))).toContain("offline model");
});

test.each([
  ["a wrong password", "hunter3", "given", "password authentication failed"],
  ["no password", "", "given", "it asks for a password"],
  ["a password that is not encoded", PASSWORD, "given", "%2F"],
  ["no privilege on the schema", encodeURIComponent(PASSWORD), "other", "permission denied"],
  ["no privilege on the queue's schema", encodeURIComponent(PASSWORD), "half", "permission denied"],
])("%s fails startup with one line that names the cause", async (_name, password, schema, cause) => {
  const { code, stderr } = await runCli(
    ["gateway", "--port", "0"],
    createBotRoleFleet(password, schema).createMachineEnvironment(),
  );
  expect([code, stderr]).toEqual([1, expect.stringContaining(cause)]);
  expect(stderr).not.toMatch(/hunter|\n +at /);
});

test("an import copies a session whose key has only had a command", async () => {
  const fileHarness = await createHarness({ config: { storage: {} } });
  await fileHarness.sendAndWait("The harbour opens at six.");
  await fileHarness.engine.close();
  const harness = await createHarness();
  await harness.sendAndWait("/help");
  const { stdout } = await runCli(
    ["import", fileHarness.dir],
    createFleet(createStorageConfig(harness.dir)).createMachineEnvironment(),
  );
  expect(stdout).toMatch(/^Copied 1 session/);
  expect(await harness.readHistory(MAIN_KEY)).toContain("user: The harbour opens at six.");
});

test("deleting an agent archives its sessions and leaves those of other agents", async () => {
  const harness = await createHarness({ config: { agents: { list: [{ id: "main", default: true }, { id: "ops" }] } } });
  for (const key of [MAIN_KEY, "agent:ops:main"]) await harness.sendAndWait("harbour", key);
  await harness.engine.agents.delete("ops");
  expect((await harness.storage.listRows({ limit: 9 })).rows.map(({ key }) => key)).toEqual([MAIN_KEY]);
  expect(await harness.storage.database.query("SELECT archive_reason FROM transcripts WHERE agent_id = 'ops'")).toEqual(
    [{ archive_reason: "deleted" }],
  );
});
