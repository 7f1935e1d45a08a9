import { existsSync } from "node:fs";
import type { Config } from "../../config/config.ts";
import { backUpConfig } from "../../config/edit-config.ts";
import { loadConfig } from "../../config/load-config.ts";
import { getConfigPath } from "../../config/state-dir.ts";
import { inspectConfig, inspectStores, inspectWindow } from "../../maintenance/diagnostics.ts";
import { describeError } from "../../platform/error.ts";
import type { Finding } from "../../storage/files/inspect.ts";
import { inspectPermissions } from "../../storage/files/inspect.ts";
import { EXIT_CODES } from "../exit.ts";
import { openGateway } from "../open-gateway.ts";
import { printJson } from "../terminal/print.ts";

export async function runDoctor({ fix, json }: { fix?: boolean; json?: boolean }): Promise<void> {
  const config = loadConfig(process.env);
  const configPath = getConfigPath(config.stateDir);
  const findings = [...inspectConfig(config, configPath), ...inspectPermissions(config)];
  try {
    for await (const finding of inspectThroughGateway(config)) findings.push(finding);
    if (!config.storage.url) findings.push(...(await inspectStores(config)));
  } catch (error) {
    findings.push({ problem: describeError(error) });
  }
  const backup =
    fix && existsSync(configPath) && findings.some(({ fix }) => fix) ? backUpConfig(configPath) : undefined;
  const results = findings.map(({ problem, advice, fix: applyFix }) => {
    if (fix) applyFix?.();
    return {
      problem,
      advice: applyFix && !fix ? "tidemark doctor --fix repairs this." : advice,
      fixed: Boolean(fix && applyFix),
    };
  });
  if (results.some(({ fixed }) => !fixed)) process.exitCode = EXIT_CODES.failed;
  if (json) return printJson({ stateDir: config.stateDir, backup, findings: results });
  const lines = results.map(
    ({ problem, advice, fixed }) => `${fixed ? "Fixed" : "Found"}: ${problem}${advice ? `\n  ${advice}` : ""}`,
  );
  const headerLines = [`State: ${config.stateDir}`, ...(backup ? [`The config was saved as ${backup}`] : [])];
  console.log([...headerLines, ...(lines.length > 0 ? lines : ["Nothing is wrong."])].join("\n"));
}

async function* inspectThroughGateway({ agents }: Config): AsyncGenerator<Finding> {
  await using gateway = await openGateway({ isQuiet: true });
  for (const agent of agents.values()) {
    const report = await gateway.call("sessions.context", { key: "doctor", agentId: agent.id }).catch(describeError);
    yield* typeof report === "string" ? [{ problem: `Agent ${agent.id}: ${report}` }] : inspectWindow(agent, report);
  }
  for (const problem of (await gateway.call("cron.status", {})).problems) yield { problem };
}
