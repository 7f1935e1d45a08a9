import { existsSync, lstatSync, readdirSync, readFileSync, rmSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import { createHarness, hangForever, MAIN_KEY, SESSIONS_DIRECTORY } from "../../../../test/support/harness.ts";
import { createTempDirectory, findFilesContaining } from "../../../../test/support/scratch.ts";
import { createBackup } from "./create-backup.ts";
import { FileCopier } from "./file-copier.ts";

const env = {};
const createBackupPath = () => join(createTempDirectory(), "backup");

/** Runs `callback` between the backup's snapshot and its first copy. */
function runAfterSnapshot(callback) {
  const { write } = FileCopier.prototype;
  const spy = vi.spyOn(FileCopier.prototype, "write").mockImplementationOnce(async function (...args) {
    await callback();
    return write.apply(this, args);
  });
  onTestFinished(() => spy.mockRestore());
}

test("a backup concurrent with turns, resets and deletions contains each earlier message once", async () => {
  const replyBarrier = Promise.withResolvers();
  let isReplyBlocked = false;
  const initialHarness = await createHarness({
    script: async () => (isReplyBlocked && (await replyBarrier.promise), "Yes."),
  });
  for (const key of [MAIN_KEY, "reset", "deleted", "erased"]) await initialHarness.sendAndWait(`before ${key}`, key);
  const harness = await initialHarness.restart();
  isReplyBlocked = true;
  for (const text of ["one", "two", "three"]) await harness.send(text);
  runAfterSnapshot(async () => {
    replyBarrier.resolve();
    for (const key of [MAIN_KEY, "reset", "new"]) await harness.sendAndWait("afterwards", key);
    await harness.sendAndWait("/new afterwards", "reset");
    await harness.engine.sessions.delete("deleted");
    for (const path of await harness.engine.sessions.delete("erased")) rmSync(path);
  });
  const backupDirectory = createBackupPath();
  await createBackup(harness.dir, backupDirectory, { env });
  expect(findFilesContaining(backupDirectory, "afterwards")).toEqual([]);

  const restoredHarness = await createHarness({ dir: backupDirectory, script: () => "Yes." });
  await restoredHarness.engine.waitUntilIdle();
  const formatTurns = (...texts) => texts.flatMap((text) => [`user: ${text}`, "assistant: Yes."]);
  expect(await restoredHarness.readHistory()).toEqual(formatTurns(`before ${MAIN_KEY}`, "one", "two", "three"));
  for (const key of ["reset", "deleted"])
    expect(await restoredHarness.readHistory(key)).toEqual(formatTurns(`before ${key}`));
  expect([await restoredHarness.getRow("erased"), await restoredHarness.getRow("new"), restoredHarness.logs]).toEqual([
    undefined,
    undefined,
    [],
  ]);
});

test("a backup is owner-only, includes external and linked paths, and excludes runtime files", async () => {
  const externalDirectory = createTempDirectory({
    "notes/MEMORY.md": "outside",
    "jobs.json": "{jobs: []}",
    "runs/a.jsonl": "",
    other: "",
  });
  const linkTarget = createTempDirectory({ "USER.md": "linked" });
  symlinkSync(linkTarget, join(externalDirectory, "notes/link"));
  const formatConfig = (workspace, store) =>
    `\uFEFF{ // mine\r\n agents: {list: [{id: "main", workspace: ${workspace}}]}, cron: {store: ${store}}, x: "\${KEY}" }`;
  const harness = await createHarness({
    script: hangForever,
    files: { "tidemark.json": formatConfig('"${OUT}/notes"', '"${OUT}/jobs.json"') },
  });
  symlinkSync(linkTarget, join(harness.dir, "workspace-second"));
  const backupDirectory = createTempDirectory();
  await expect(createBackup(harness.dir, backupDirectory, { env })).rejects.toThrow("OUT is not set");
  const { external } = await createBackup(harness.dir, backupDirectory, { env: { OUT: externalDirectory } });

  const [notesPath, jobsPath] = external.map(({ copy }) => copy);
  const readBackupFile = (...names) => readFileSync(join(backupDirectory, ...names), "utf8");
  expect(readBackupFile("tidemark.json")).toBe(formatConfig(`"${notesPath}"`, `"${jobsPath}"`).slice(1));
  expect([
    readBackupFile(notesPath, "MEMORY.md"),
    readBackupFile(jobsPath),
    readBackupFile("workspace-second/USER.md"),
  ]).toEqual(["outside", "{jobs: []}", "linked"]);
  expect(readdirSync(join(backupDirectory, jobsPath, ".."), { recursive: true })).toEqual([
    "jobs.json",
    "runs",
    "runs/a.jsonl",
  ]);
  expect(readdirSync(backupDirectory)).toEqual([
    "external",
    "format.json",
    "journal.sqlite",
    "tidemark.json",
    "workspace-second",
  ]);
  expect(lstatSync(join(backupDirectory, notesPath, "link")).isSymbolicLink()).toBe(true);
  rmSync(join(backupDirectory, notesPath, "link"));
  for (const name of ["", ...readdirSync(backupDirectory, { recursive: true })]) {
    const stats = lstatSync(join(backupDirectory, name));
    expect([name, stats.mode & 0o777]).toEqual([name, stats.isDirectory() ? 0o700 : 0o600]);
  }
});

test("a symbolic link above a workspace is copied as a directory", async () => {
  const mountDirectory = createTempDirectory({ "notes/MEMORY.md": "mine", "other/file": "" });
  const harness = await createHarness({
    files: { "tidemark.json": '{agents: {defaults: {workspace: "disk/notes"}}}' },
  });
  symlinkSync(mountDirectory, join(harness.dir, "disk"));
  const backupDirectory = createBackupPath();
  await createBackup(harness.dir, backupDirectory, { env });
  expect(readdirSync(join(backupDirectory, "disk"), { recursive: true })).toEqual(["notes", "notes/MEMORY.md"]);
});

test("an invalid destination is rejected, and an unfinished backup cannot be opened", async () => {
  const initialHarness = await createHarness();
  await initialHarness.sendAndWait("hello");
  const harness = await initialHarness.restart();
  const parentDirectory = createTempDirectory({ "full/file": "mine" });
  symlinkSync(harness.dir, join(parentDirectory, "link"));
  for (const nestedPath of [
    join(harness.dir, "backup"),
    join(harness.dir, SESSIONS_DIRECTORY, "a/b"),
    join(parentDirectory, "link/backup"),
  ])
    await expect(createBackup(harness.dir, nestedPath, { env })).rejects.toThrow("which is being backed up");
  for (const name of ["full", "full/file"])
    await expect(createBackup(harness.dir, join(parentDirectory, name), { env })).rejects.toThrow("never overwrites");
  await expect(createBackup(join(parentDirectory, "typo"), createBackupPath(), { env })).rejects.toThrow(
    "TIDEMARK_STATE_DIR",
  );

  runAfterSnapshot(async () => {
    const unfinishedName = readdirSync(parentDirectory).find((name) => name.startsWith("backup"));
    expect(existsSync(join(parentDirectory, "backup"))).toBe(false);
    await expect(createHarness({ dir: join(parentDirectory, unfinishedName) })).rejects.toThrow(
      "a backup that did not finish",
    );
    throw Object.assign(new Error("no space left on device"), { code: "ENOSPC" });
  });
  await expect(createBackup(harness.dir, join(parentDirectory, "backup"), { env })).rejects.toThrow(
    "Free some disk space",
  );
  expect(readdirSync(parentDirectory)).toEqual(["full", "link"]);
});
