import { execFileSync, spawnSync } from "node:child_process";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { createCliState } from "./support/cli-state.ts";
import { createModelConfig, startModelServer } from "./support/model-server.ts";
import { CLI_PATH, runCli } from "./support/processes.ts";

test("no command outputs a control character, and FORCE_COLOR enables colour", async () => {
  const { start, run, json, env } = createCliState();
  await start();
  const unsafeText = "odd\u001b]0;title\u0007\u009b2J\u202eend";
  await Promise.all([
    run(["chat", "-m", unsafeText]),
    run(["cron", "add", "--every", "1h", "--name", unsafeText, "--message", "hi"]),
  ]);
  const commands = [
    ["sessions", "show"],
    ["sessions", "export"],
    ["sessions", "export", "--format", "md"],
    ["sessions", "context", "--full"],
    ["cron", "list"],
    ["import", unsafeText],
    ["status", `--${unsafeText}`],
  ];
  for (const { stdout, stderr } of await Promise.all(commands.map((args) => run(args)))) {
    expect(stdout + stderr).toMatch(/odd.*end/);
    expect(stdout + stderr).not.toMatch(/(?!\n)[\p{Cc}\u202e]/u);
  }
  expect((await json("cron", "list")).jobs[0].name).toBe(unsafeText);
  expect((await runCli(["sessions"], { ...env, FORCE_COLOR: "1" })).stdout).toContain("\u001b[32m█░");
});

test.skipIf(spawnSync("tmux", ["-V"]).error)(
  "the interactive chat handles paste, streaming, completion, Ctrl-C and history",
  async () => {
    const receivedPrompts = [];
    let sendDelta = (_content) => {};
    const model = await startModelServer(({ text, response }) => {
      receivedPrompts.push(text);
      response.writeHead(200, { "content-type": "text/event-stream" });
      sendDelta = (content) =>
        response.write(`data: ${JSON.stringify({ choices: [{ index: 0, delta: { content } }] })}\n\n`);
    });
    const { dir, env } = createCliState(createModelConfig(model.baseUrl));
    const runTmux = (...args) =>
      execFileSync("tmux", ["-u", "-S", join(dir, "tmux"), ...args], { env, encoding: "utf8" });
    const expectScreen = () => expect.poll(() => runTmux("capture-pane", "-p").trimEnd(), { timeout: 15_000 });
    const chatCommand = `"${process.execPath}" "${CLI_PATH}" chat`;
    runTmux("new-session", "-d", "-x", "40", "-y", "40", `${chatCommand}; echo "left with $?"; ${chatCommand}`);
    onTestFinished(() => {
      runTmux("kill-server");
      model.close();
    });

    await expectScreen().toMatch(/░ \d+% >$/);
    runTmux("set-buffer", "first line\nsecond line", ";", "paste-buffer", "-p", ";", "send-keys", "Enter");
    await expect.poll(() => receivedPrompts, { timeout: 15_000 }).toEqual(["first line\nsecond line"]);
    sendDelta("The tide turns twice a day, and ");
    runTmux("send-keys", "/thi", "Tab");
    await expectScreen().toMatch(/and\n.*… \/think$/);
    sendDelta("the harbour master notes it.");
    await expectScreen().toMatch(/\nThe tide turns twice a day, and the\nharbour master notes it\.\n.*… \/think$/);
    runTmux("send-keys", "C-c");
    await expectScreen().toMatch(/notes it\.\n\(Stopped\.\)\n\n.*> \/think$/);
    runTmux("send-keys", "C-c", "C-c");
    await expectScreen().toMatch(/left with 130\n.*% >$/s);
    runTmux("send-keys", "Up");
    await expectScreen().toMatch(/% > \[#1 2 lines: first line/);
  },
);
