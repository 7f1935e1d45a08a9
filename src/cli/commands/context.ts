import { formatCount } from "../../platform/text.ts";
import { formatMessageText } from "../format-message.ts";
import { type GatewayOptions, openGateway } from "../open-gateway.ts";
import { printJson } from "../terminal/print.ts";
import { createUsageBar, isNarrowTerminal, printTable, type Row, type Style } from "../terminal/table.ts";

interface ContextOptions extends GatewayOptions {
  agent?: string;
  full?: boolean;
  json?: boolean;
}

export async function runContext(key: string, options: ContextOptions): Promise<void> {
  await using gateway = await openGateway(options);
  const report = await gateway.call("sessions.context", { key, agentId: options.agent, full: options.full });
  if (options.json) return printJson(report);
  const { request, window } = report;
  if (request) {
    const messages = request.messages.map(({ role, content }) => `--- ${role}\n${formatMessageText({ content })}`);
    console.log(
      [`--- system\n${request.system}`, `--- tools\n${request.tools.join(", ")}`, ...messages, ""].join("\n\n"),
    );
  }
  const barLength = isNarrowTerminal() ? 5 : 20;
  const createRow = (name: string, tokens: number, style?: Style): Row => [
    { text: name, style },
    formatCount(tokens),
    `${((100 * tokens) / window).toFixed(1)}%`,
    { ...createUsageBar(tokens / window, barLength), ...(style === "dim" && { style }) },
  ];
  console.log(`${report.key} on ${report.model}, window ${formatCount(window)}\n`);
  printTable(
    [
      ...report.parts.map(({ name, tokens }) => createRow(name, tokens)),
      createRow(report.isReported ? "Total" : "Total (estimated)", report.tokens, "bold"),
      ...(report.isFlushOn ? [createRow("Memory flush at", Math.max(0, report.flushAt), "dim")] : []),
      createRow("Compaction at", report.compactAt, "dim"),
    ],
    { header: ["Part", "Tokens", "Share"], alignRight: [1, 2], optionalColumns: [3] },
  );
}
