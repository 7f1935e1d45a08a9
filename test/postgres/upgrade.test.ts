import { readFileSync } from "node:fs";
import pg from "pg";
import { expect, test } from "vitest";
import { expectSampleContinues } from "../support/sample.ts";

async function runSql(url, text) {
  const client = new pg.Client(url);
  await client.connect();
  await client.query(text).finally(() => client.end());
}

test("the sample of schema version 1 is migrated without data loss", async () => {
  const serverUrl = process.env.TIDEMARK_TEST_POSTGRES;
  const url = new URL("/sample_1", serverUrl).href;
  await runSql(serverUrl, "CREATE DATABASE sample_1");
  await runSql(url, readFileSync("test/samples/postgres-1.sql", "utf8"));
  // The queue uses the server's clock, so the pending job is dated as if the upgrade happened today.
  await runSql(
    url,
    "UPDATE tidemark_jobs.job SET created_on = now(), start_after = now(), keep_until = now() + interval '14 days'",
  );

  // A state directory that was copied into version 1 can have archives that another program named.
  const foreignNames = ["a.jsonl.bak.2027-03-09T10-00-00.000Z", "b.jsonl.reset.2027-03-09T11-00-00Z"];
  for (const name of foreignNames)
    await runSql(
      url,
      `INSERT INTO tidemark.transcripts (agent_id, name, is_linked, written_at) VALUES ('other', '${name}', false, 1)`,
    );

  // Version 1 stored filter text in the normalisation form of the label.
  await runSql(
    url,
    "UPDATE tidemark.sessions SET searched = normalize(searched, NFD), row = replace(row, 'Ü', 'U\u0308')",
  );

  const harness = await expectSampleContinues({ storage: { url } });
  expect(
    await harness.storage.database.query("SELECT stem, archive_reason, archived_at FROM transcripts WHERE id = 1"),
  ).toEqual([
    {
      stem: "4c4eee23-09a3-4138-83bb-b93d44cabc31.jsonl",
      archive_reason: "reset",
      archived_at: Date.UTC(2027, 2, 10, 12),
    },
  ]);
  expect(
    (await harness.storage.retention.listInventory("other")).orphans.toSorted((a, b) => a.time - b.time),
  ).toMatchObject([
    { name: foreignNames[0], kind: "deleted", time: Date.UTC(2027, 2, 9, 10) },
    { name: foreignNames[1], kind: "reset", time: Date.UTC(2027, 2, 9, 11) },
  ]);
  expect(await harness.storage.getDirectory("main", "owner").read("plans/rigging.txt")).toBe(
    "Wanten: 6 mm, überholt ⛵\n",
  );
  expect(await harness.storage.importer.readFile("main", "logo.bin")).toEqual(Buffer.from([0, 255, 39, 92]));
  expect((await harness.storage.listRows({ search: "über", limit: 9 })).rows).toMatchObject([
    { key: "agent:main:imported" },
  ]);
  // Schema version 1 stored this imported transcript with format 4 in its header.
  expect(await harness.readHistory("agent:main:imported")).toEqual(["user: The lighthouse is automatic."]);
  expect(await harness.sendAndWait("Since when?", "agent:main:imported")).toMatchObject({ kind: "replied" });
  const queueSchemaVersion = JSON.parse(readFileSync("node_modules/pg-boss/package.json", "utf8")).pgboss.schema;
  expect(await harness.storage.database.query("SELECT version FROM tidemark_jobs.version")).toEqual([
    { version: queueSchemaVersion },
  ]);
});
