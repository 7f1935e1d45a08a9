import { spawn } from "node:child_process";
import { once } from "node:events";
import { expect, onTestFinished, test } from "vitest";
import { connect } from "../../src/gateway/client.ts";
import { CLI_PATH, createEnvironment, TOKEN } from "../../test/support/processes.ts";
import { createTempDirectory } from "../../test/support/scratch.ts";
import { openPage } from "./harness.ts";

test("after a restart, a reminder reaches an idle page and an idle terminal chat", async () => {
  const { page, openView, server, restartGateway } = await openPage();
  await openView("conversation");
  const chatProcess = spawn(process.execPath, [CLI_PATH, "chat", "--url", server.url], {
    env: createEnvironment(createTempDirectory()),
  });
  onTestFinished(() => void chatProcess.kill());
  let output = "";
  chatProcess.stdout.on("data", (data) => {
    output += data;
  });
  chatProcess.stdin.write("Hello\n");
  await expect.poll(() => output).toContain("re: Hello");

  await server.stop();
  const gateway = await connect((await restartGateway()).url, TOKEN);
  await gateway.call("cron.add", {
    ...{ name: "water", sessionTarget: "main", wakeMode: "now" },
    schedule: { kind: "at", at: new Date(Date.now() + 200).toISOString() },
    payload: { kind: "systemEvent", text: "Drink water" },
  });
  await page.locator(".row").getByText("re: Drink water").waitFor();
  await expect.poll(() => output).toContain("⏰ re: Drink water");
  chatProcess.stdin.end();
  expect(await once(chatProcess, "exit")).toEqual([0, null]);
});
