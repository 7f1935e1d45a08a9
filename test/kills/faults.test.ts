import { execFileSync, spawnSync } from "node:child_process";
import { once } from "node:events";
import { chmodSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { DatabaseSync } from "node:sqlite";
import { expect, onTestFinished, test } from "vitest";
import { connect } from "../../src/gateway/client.ts";
import { MAIN_KEY, SESSIONS_DIRECTORY } from "../support/harness.ts";
import { createModelConfig, startModelServer } from "../support/model-server.ts";
import {
  createEnvironment,
  createMessageSender,
  GATEWAY_COMMAND,
  getReplyText,
  runCli,
  startServer,
  TOKEN,
} from "../support/processes.ts";
import { createTempDirectory } from "../support/scratch.ts";

const NOBODY_UID = "65534";

async function createFixture({
  directory = createTempDirectory(),
  handleModelCall = ({ text }) => `re: ${text.slice(0, 6)}`,
  command = GATEWAY_COMMAND,
} = {}) {
  const model = await startModelServer(handleModelCall);
  onTestFinished(model.close);
  const config = createModelConfig(model.baseUrl);
  config.session.writeLock = { acquireTimeoutMs: 200 };
  writeFileSync(join(directory, "tidemark.json"), JSON.stringify(config));
  const spawnGateway = async () => {
    const server = await startServer(command, createEnvironment(directory));
    onTestFinished(() => server.stop("SIGKILL"));
    return server;
  };
  const startGateway = async () => {
    const server = await spawnGateway();
    const client = await connect(server.url, TOKEN);
    const readUserTexts = async () =>
      (await client.call("chat.history", { sessionKey: MAIN_KEY, limit: 1000 })).messages
        .filter(({ role }) => role === "user")
        .map(({ content }) => content[0].text.slice(0, 6));
    const sendMessage = (message, sessionKey = MAIN_KEY) =>
      client.call("chat.send", { sessionKey, message, idempotencyKey: message.slice(0, 6) });
    return { server, client, readUserTexts, sendMessage, sendAndWait: createMessageSender(client) };
  };
  return { directory, spawnGateway, startGateway };
}

test("a message that always crashes the process is quarantined, and concurrent messages are answered", async () => {
  let server;
  const sendBarrier = Promise.withResolvers();
  const { spawnGateway, startGateway } = await createFixture({
    async handleModelCall({ body, text }) {
      await sendBarrier.promise;
      const isPoisoned = JSON.stringify(body).includes("poison");
      await new Promise((resolve) => setTimeout(resolve, isPoisoned ? 50 : 300));
      if (isPoisoned) server.child.kill("SIGKILL");
      return isPoisoned ? undefined : `re: ${text}`;
    },
  });
  let gateway = await startGateway();
  const otherTexts = ["one", "two", "three", "four"];
  for (const text of otherTexts) await gateway.sendMessage(text, `agent:main:${text}`);
  for (const text of ["poison", "behind"]) await gateway.sendMessage(text);
  server = gateway.server;
  sendBarrier.resolve();
  for (let crashCount = 1; crashCount <= 6; crashCount++) {
    await once(server.child, "exit");
    if (crashCount < 6) server = await spawnGateway();
  }
  gateway = await startGateway();
  expect(getReplyText(await gateway.sendAndWait(MAIN_KEY, "behind", "behind"))).toBe("re: behind");
  expect((await gateway.sendAndWait(MAIN_KEY, "poison", "poison")).errorMessage).toMatch(/set aside/);
  for (const text of otherTexts)
    expect(getReplyText(await gateway.sendAndWait(`agent:main:${text}`, text, text))).toBe(`re: ${text}`);
  expect(await gateway.readUserTexts()).toEqual(["poison", "behind"]);
});

test("a full disk rejects messages with the cause, and acknowledged runs end once space is freed", async ({ skip }) => {
  const directory = createTempDirectory();
  if (spawnSync("mount", ["-t", "tmpfs", "-o", "size=8m", "tmpfs", directory]).status !== 0)
    skip("cannot mount a tmpfs");
  onTestFinished(() => void execFileSync("umount", ["-l", directory]));
  const { spawnGateway, startGateway } = await createFixture({ directory });
  const fillDisk = () =>
    expect(() => writeFileSync(join(directory, "filler"), Buffer.alloc(8 << 20))).toThrow(/ENOSPC/);
  let gateway = await startGateway();
  await gateway.sendAndWait(MAIN_KEY, "before");
  const acknowledgedTexts = ["before"];
  writeFileSync(join(directory, "ballast"), Buffer.alloc(6 << 20));
  let sendError;
  for (let sequence = 100_000; !sendError; sequence++) {
    await gateway.sendMessage(`${sequence} ${"x".repeat(40_000)}`).then(
      () => acknowledgedTexts.push(String(sequence)),
      (error) => (sendError = error),
    );
  }
  expect(sendError.message).toMatch(/journal.sqlite.*full.*Free some disk space/);
  rmSync(join(directory, "ballast"));
  await expect.poll(gateway.readUserTexts).toEqual(acknowledgedTexts);
  expect(getReplyText(await gateway.sendAndWait(MAIN_KEY, "after"))).toBe("re: after");

  await gateway.server.stop();
  fillDisk();
  await expect(spawnGateway()).rejects.toThrow(/Free some disk space/);
  rmSync(join(directory, "filler"));
  gateway = await startGateway();
  expect(await gateway.readUserTexts()).toEqual([...acknowledgedTexts, "after"]);
  expect(readdirSync(directory, { recursive: true }).filter((name) => name.includes("damaged"))).toEqual([]);
});

test("a read-only directory is reported as the cause, at run time and at startup", async () => {
  // Root bypasses file permissions.
  const isRoot = process.getuid?.() === 0;
  const commandPrefix = isRoot ? ["setpriv", "--reuid", NOBODY_UID, "--regid", NOBODY_UID, "--clear-groups"] : [];
  const { directory, spawnGateway, startGateway } = await createFixture({
    command: [...commandPrefix, ...GATEWAY_COMMAND],
  });
  if (isRoot) execFileSync("chown", ["-R", NOBODY_UID, directory]);
  const gateway = await startGateway();
  await gateway.sendAndWait(MAIN_KEY, "before");
  chmodSync(join(directory, SESSIONS_DIRECTORY), 0o500);
  expect((await gateway.sendAndWait(MAIN_KEY, "during")).errorMessage).toMatch(/EACCES.*Check the permissions/);
  await gateway.server.stop("SIGKILL");

  execFileSync("chmod", ["-R", "a-w", directory]);
  await expect(spawnGateway()).rejects.toThrow(/Check the permissions/);
  execFileSync("chmod", ["-R", "u+w", directory]);
  await expect.poll((await startGateway()).readUserTexts).toEqual(["before", "during"]);
});

test("a journal or transcript locked by another process is reported as the cause", async () => {
  const { directory, startGateway } = await createFixture();
  const gateway = await startGateway();
  await gateway.sendAndWait(MAIN_KEY, "before");
  const lockingDatabase = new DatabaseSync(join(directory, "journal.sqlite"), { timeout: 2000 });
  lockingDatabase.exec("BEGIN IMMEDIATE");
  await expect(gateway.sendMessage("rejected")).rejects.toThrow(/journal.sqlite.*locked.*Close the program/);
  lockingDatabase.close();

  const transcriptName = readdirSync(join(directory, SESSIONS_DIRECTORY)).find((name) => name.endsWith(".jsonl"));
  const lockPath = join(directory, SESSIONS_DIRECTORY, `${transcriptName}.lock`);
  writeFileSync(lockPath, JSON.stringify({ pid: process.pid, createdAt: new Date().toISOString() }));
  expect((await gateway.sendAndWait(MAIN_KEY, "during")).errorMessage).toMatch(/busy/i);
  rmSync(lockPath);
  expect(getReplyText(await gateway.sendAndWait(MAIN_KEY, "after"))).toBe("re: after");
  expect(await gateway.readUserTexts()).toEqual(["before", "during", "after"]);
});

test.each(["gateway", "command"])("a %s quarantines a corrupt journal and reports it", async (processKind) => {
  const { directory, startGateway } = await createFixture();
  let gateway = await startGateway();
  for (const text of ["/pin Never on Fridays.", "before"]) await gateway.sendAndWait(MAIN_KEY, text);
  await gateway.server.stop();
  const path = join(directory, "journal.sqlite");
  writeFileSync(path, readFileSync(path).fill(7, 0, 100));
  const listResult = processKind === "command" ? await runCli(["sessions"], createEnvironment(directory)) : undefined;
  gateway = await startGateway();
  expect(`${listResult?.stderr}${gateway.server.output()}`).toMatch(/quarantined as .*may have been lost/);
  expect(getReplyText(await gateway.sendAndWait(MAIN_KEY, "/pins"))).toBe("1. Never on Fridays.");
  expect(await gateway.readUserTexts()).toEqual(["before"]);
  if (listResult) expect(listResult.stdout).toContain("main");
});
