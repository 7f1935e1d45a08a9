import { rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { getSignInLink, launchBrowser } from "../test/support/browser.ts";
import { createEnvironment, GATEWAY_COMMAND, runCli, startServer } from "../test/support/processes.ts";

// Generates the README's screenshot: the context view of the `tidemark demo` conversation.
const { stdout } = await runCli(["demo", "--keep"], createEnvironment(tmpdir()));
const stateDirectory = /It is kept in (\S+)\./.exec(stdout)?.[1];
if (!stateDirectory) throw new Error(`The demo failed:\n${stdout}`);
await runCli(["chat", "-m", "/pin Never order parts without asking me first."], createEnvironment(stateDirectory));
await runCli(["chat", "-m", "What is left to do on the rudder?"], createEnvironment(stateDirectory));
const server = await startServer(GATEWAY_COMMAND, createEnvironment(stateDirectory));
const browser = await launchBrowser();
try {
  const page = await browser.newPage({ viewport: { width: 1280, height: 960 }, locale: "en-GB" });
  await page.goto(getSignInLink(server));
  await page.getByRole("table").getByRole("link", { name: "main" }).click();
  await page.getByRole("link", { name: "Context" }).click();
  await page.getByText("It replaced").waitFor();
  await page.screenshot({ path: "docs/context.png" });
} finally {
  await browser.close();
  await server.stop();
  rmSync(stateDirectory, { recursive: true });
}
