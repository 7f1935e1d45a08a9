import { execFileSync } from "node:child_process";
import { type Browser, chromium } from "playwright-core";
import type { Server } from "./processes.ts";

/** Launches the Chromium that `CHROMIUM` names, or else the one on the PATH. */
export function launchBrowser(): Promise<Browser> {
  const executablePath = process.env.CHROMIUM ?? execFileSync("which", ["chromium"], { encoding: "utf8" }).trim();
  return chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
}

export function getSignInLink(server: Server): string {
  return /\S+#code=\S+/.exec(server.output())?.[0] ?? "";
}
