import { formatAmount } from "../../models/format-amount.ts";
import { formatCount, pluralize } from "../../platform/text.ts";
import { type GatewayOptions, openGateway } from "../open-gateway.ts";
import { printSessions } from "../session-table.ts";
import { printJson } from "../terminal/print.ts";
import { printTable, type Row } from "../terminal/table.ts";

export async function runStatus(options: GatewayOptions & { json?: boolean }): Promise<void> {
  const startedAt = performance.now();
  await using connection = await openGateway(options);
  const { url, call } = connection;
  const connectLatencyMs = url ? Math.round(performance.now() - startedAt) : null;
  const status = await call("status", {});
  const gateway = {
    mode: options.url ? "remote" : "local",
    url: url ?? null,
    reachable: url !== undefined,
    connectLatencyMs,
  };
  if (options.json) return printJson({ ...status, gateway });
  const { defaults, count, paths, recent } = status.sessions;
  const windowText = defaults.contextTokens ? `window ${formatCount(defaults.contextTokens)}` : "not found";
  printTable([
    ["Gateway", url ? `${url} (Tidemark ${status.runtimeVersion})` : "not running"],
    ["State", status.stateDir],
    ["Agents", status.agents.agents.map(({ id }) => id).join(", ")],
    ["Model", `${defaults.modelProvider}/${defaults.model} (${windowText})`],
    ["Sessions", `${count} in ${[...new Set(paths)].join(", ")}`],
    [
      "Jobs",
      `${status.cron.jobs}${status.cron.enabled ? "" : " (turned off)"}, with ${pluralize(status.outbox, "message")} in the outbox`,
    ],
    ...status.usage.flatMap(({ agentId, today, month }) => {
      const agentSuffix = status.usage.length > 1 ? ` (${agentId})` : "";
      return [
        [`Today${agentSuffix}`, formatAmount(today)],
        [`This month${agentSuffix}`, formatAmount(month)],
      ];
    }),
    ...status.warnings.map((warning): Row => [{ text: "Warning", style: "yellow" }, warning]),
  ]);
  if (recent.length === 0) return;
  console.log();
  printSessions(recent);
}
