import { pluralize } from "../../platform/text.ts";
import { type GatewayOptions, openGateway } from "../open-gateway.ts";
import { requireConfirmation } from "../terminal/confirm.ts";
import { printJson } from "../terminal/print.ts";
import { printTable } from "../terminal/table.ts";

export async function listAgents(options: GatewayOptions & { json?: boolean }): Promise<void> {
  await using gateway = await openGateway(options);
  const agentList = await gateway.call("agents.list", {});
  if (options.json) return printJson(agentList);
  const rows = agentList.agents.map(({ id, model, workspace }) => [
    id + (id === agentList.defaultId ? " (default)" : ""),
    model.primary,
    workspace,
  ]);
  printTable(rows, { header: ["Agent", "Model", "Workspace"] });
}

export async function deleteAgent(
  agentId: string,
  options: GatewayOptions & { force?: boolean; json?: boolean },
): Promise<void> {
  if (!options.force)
    await requireConfirmation(`Delete the agent ${agentId}, with its jobs and waiting messages?`, "--force");
  await using gateway = await openGateway(options, "write");
  const result = await gateway.call("agents.delete", { agentId });
  if (options.json) return printJson(result);
  console.log(
    `Deleted ${result.agentId}, with ${pluralize(result.removedBindings, "binding")} and ${pluralize(result.removedJobs, "job")}.`,
  );
  const retainedPaths = {
    "Its sessions": result.movedTo,
    "Its workspace": result.workspace,
    "The old config": result.backup,
  };
  printTable(Object.entries(retainedPaths).flatMap(([label, path]) => (path ? [[label, path]] : [])));
}
