import { configSchema } from "../../config/schema.ts";
import { isRecord } from "../../platform/record.ts";
import { formatNameList, getFields, toRecords } from "../lenient-fields.ts";
import { pruneToSchema, removeAtPath } from "../prune-to-schema.ts";
import type { Fields, ImportChecklist, OpenClawState, Source } from "../source.ts";
import { translateResets } from "./translate-resets.ts";
import { translateSenders } from "./translate-senders.ts";

/** Keys that Tidemark also has, but whose values refer to OpenClaw's process, files or plugins. */
const EXCLUDED_KEYS = ["gateway.port", "gateway.bind", "plugins", "cron.store"];
const EXCLUDED_AGENT_KEYS = ["workspace", "compaction.provider"];

/**
 * Objects that are removed whole if one of these fields is invalid. A binding, rule or mapping would match more without
 * a condition, a provider would use another host without its URL, and a webhook URL is not a chat id.
 */
const ATOMIC_PATH_PATTERNS = [
  /^bindings\.\d+(?=\.match)/,
  /^session\.sendPolicy\.rules\.\d+/,
  /^hooks\.mappings\.\d+(?=\.(match|transform|action|agentId|channel|to)\b)/,
  /^models\.providers\.[^.]+(?=\.(baseUrl|api)$)/,
  /^cron\.failure(Alert|Destination)(?=\.mode$)/,
];

/** Keeps the settings that `configSchema` accepts, and lists the others in `leftOut`. */
export function translateConfig(
  state: OpenClawState,
  format: Source["format"],
): ImportChecklist & { settings: Fields } {
  const settings = getFields(convertSecretReferences(state.settings));
  const toDo: string[] = [];
  settings.session = translateResets(getFields(settings, "session"), format === "openclaw-sqlite");
  translateSenders(settings, state.pairedSenders, toDo);
  const removedPaths = [
    ...EXCLUDED_KEYS.filter((path) => removeAtPath(settings, path.split("."))),
    ...translateAgents(settings, toDo),
  ];
  // A binding without `accountId` matches the default account in OpenClaw, but all accounts in Tidemark.
  for (const { match } of toRecords(settings.bindings)) getFields(match).accountId ??= "default";
  // If two processes poll one bot, each receives only some of the messages.
  for (const channel of Object.values(getFields(settings, "channels")).filter(isRecord)) channel.enabled = false;

  removedPaths.push(...pruneToSchema(configSchema, settings, { getRemovalPath, isTolerated: hasVariable }));
  removedPaths.push(...removeConflicts(settings));
  for (const [name, channel] of Object.entries(getFields(settings, "channels")))
    if (getFields(channel).enabled === false)
      toDo.push(`Stop OpenClaw, then set channels.${name}.enabled to true. Only one of the two can serve the bot.`);
  const variables = new Set(JSON.stringify(settings).match(/(?<=(?<!\$)\$\{)[A-Za-z_]\w*(?=\})/g));
  toDo.push(
    ...formatNameList("Set these environment variables, without which the config does not load", [...variables]),
    "Check that the model has a key. Keys and logins that OpenClaw kept outside its config were not imported.",
  );
  const { allow, deny } = getFields(settings, "tools");
  if (allow || deny)
    toDo.push("Check tools.allow and tools.deny: the tools have other names here, such as recall, and no groups.");
  const leftOut =
    removedPaths.length > 0 ? [`Config keys that do not carry over: ${removedPaths.sort().join(", ")}.`] : [];
  return { settings, toDo, leftOut };
}

/** Returns a copy of `settings` that validates even if its environment variables are not yet set. */
export function removeUnresolvedValues(settings: Fields): Fields {
  const validSettings = structuredClone(settings);
  pruneToSchema(configSchema, validSettings, { getRemovalPath });
  removeConflicts(validSettings);
  return validSettings;
}

function hasVariable(value: unknown): boolean {
  return typeof value === "string" && value.includes("${");
}

function getRemovalPath(path: PropertyKey[]): PropertyKey[] {
  const atomicPath = ATOMIC_PATH_PATTERNS.map((pattern) => pattern.exec(path.join("."))?.[0]).find(Boolean);
  return path.slice(0, atomicPath?.split(".").length);
}

/** Returns a copy with each `{ source: "env", id }` secret reference replaced by `${id}`. */
function convertSecretReferences(value: unknown): unknown {
  if (Array.isArray(value)) return value.map(convertSecretReferences);
  if (!isRecord(value)) return value;
  if (value.source === "env" && typeof value.id === "string") return `\${${value.id}}`;
  return Object.fromEntries(Object.entries(value).map(([key, item]) => [key, convertSecretReferences(item)]));
}

function translateAgents(settings: Fields, toDo: string[]): string[] {
  const { defaults, list } = getFields(settings, "agents");
  const agents = toRecords(list).map((agent, index): [string, Fields] => [`agents.list[${index}]`, agent]);
  return [["agents.defaults", getFields(defaults)] as const, ...agents].flatMap(([agentPath, agent]) => {
    const { heartbeat } = agent;
    if (isRecord(heartbeat) && Number.parseFloat(String(heartbeat.every)) !== 0) {
      toDo.push(
        `The heartbeat is paused. To start it, set ${agentPath}.heartbeat.every to "${heartbeat.every ?? "30m"}".`,
      );
      agent.heartbeat = { target: "none", ...heartbeat, every: "0m" };
    }
    return EXCLUDED_AGENT_KEYS.filter((path) => removeAtPath(agent, path.split("."))).map(
      (path) => `${agentPath}.${path}`,
    );
  });
}

/** Removes keys that pass the schema but fail cross-field validation at startup. Returns their paths. */
function removeConflicts(settings: Fields): string[] {
  const [hooks, maintenance] = [getFields(settings, "hooks"), getFields(settings, "session", "maintenance")];
  const listedIds = toRecords(getFields(settings, "agents").list).map(({ id }) => String(id).toLowerCase());
  const agentIds = listedIds.length > 0 ? listedIds : ["main"];
  const findUnknownAgentPaths = (listPath: string, items: unknown): string[] =>
    toRecords(items)
      .flatMap(({ agentId = agentIds[0] }, index) =>
        agentIds.includes(String(agentId).toLowerCase()) ? [] : `${listPath}.${index}`,
      )
      .reverse();
  const paths = [
    ...(hooks.token ? [] : ["hooks.enabled"]),
    ...(maintenance.maxDiskBytes === undefined ? ["session.maintenance.highWaterBytes"] : []),
    ...findUnknownAgentPaths("bindings", settings.bindings),
    ...findUnknownAgentPaths("hooks.mappings", hooks.mappings),
  ];
  return paths.filter((path) => removeAtPath(settings, path.split(".")));
}
