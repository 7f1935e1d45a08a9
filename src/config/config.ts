import { homedir } from "node:os";
import { join, resolve } from "node:path";
import { z } from "zod";
import { createInputError } from "../platform/error.ts";
import { getOwnProperty, isRecord } from "../platform/record.ts";
import { type AgentSettings, agentShape } from "./agent-schema.ts";
import { getKeyAdvice, getUnsupportedKeyError } from "./openclaw-keys.ts";
import { createConfigError } from "./read-config.ts";
import { configSchema, type Settings } from "./schema.ts";
import { describeIssues, type UnknownKeysIssue } from "./values.ts";

/** An agent's settings merged with `agents.defaults`. */
export interface Agent extends AgentSettings {
  id: string;
  name?: string;
  workspace: string;
  workspaceAccess: "rw" | "ro" | "none";
}

export interface Config extends Omit<Settings, "agents"> {
  stateDir: string;
  agents: Map<string, Agent>;
  defaultAgent: Agent;
  maxConcurrent: number;
  /** Ignored keys and risky settings, for the operator. */
  warnings: string[];
}

/** Validates settings and applies defaults. An unknown key is a warning, and an invalid value is an error. */
export function parseConfig(input: unknown, stateDir: string, source = "the config"): Config {
  const rawSettings = structuredClone(input);
  const warnings: string[] = [];
  for (const path of findRetiredKeys(rawSettings)) {
    warnings.push(`${path.join(".")} is no longer used. tidemark doctor --fix removes it.`);
    delete getSection(rawSettings, path.slice(0, -1))[path.at(-1) ?? ""];
  }
  removeProtoKeys(rawSettings, [], warnings);
  const settings = validateSettings(rawSettings, warnings, source);
  const problems = findContradictions(settings);
  if (problems.length > 0) throw createConfigError(source, problems);
  if (settings.session.dmScope === "main") {
    warnings.push('session.dmScope is "main": everyone who writes directly shares the owner\'s history and files.');
  }
  for (const group of [...(settings.tools.allow ?? []), ...settings.tools.deny].filter((name) => /^group:/i.test(name)))
    warnings.push(`tools: "${group}" matches nothing, as there are no groups of tools. Name each tool.`);
  const [defaultAgent, ...otherAgents] = resolveAgents(rawSettings, settings, stateDir);
  const agents = new Map([defaultAgent, ...otherAgents].map((agent) => [agent.id, agent]));
  for (const { id, compaction, heartbeat } of agents.values()) {
    if (heartbeat?.model && !(heartbeat.isolatedSession ?? !heartbeat.session)) {
      warnings.push(`The agent ${id}'s heartbeat.model has no effect in a conversation, which keeps its own model.`);
    }
    if (compaction.maxActiveTranscriptBytes && !compaction.truncateAfterCompaction) {
      warnings.push(`The agent ${id}'s maxActiveTranscriptBytes has no effect without truncateAfterCompaction.`);
    }
    if (compaction.identifierPolicy === "custom" && !compaction.identifierInstructions) {
      throw createConfigError(source, ['compaction.identifierInstructions: needed when identifierPolicy is "custom"']);
    }
  }
  const { maxConcurrent } = settings.agents.defaults;
  return { ...settings, stateDir, agents, defaultAgent, maxConcurrent, warnings };
}

export function findRetiredKeys(rawSettings: unknown): string[][] {
  const retiredPaths = [
    ["session", "maintenance", "rotateBytes"],
    ["session", "parentForkMaxTokens"],
  ];
  return retiredPaths.filter((path) => (path.at(-1) ?? "") in getSection(rawSettings, path.slice(0, -1)));
}

export function getAgent(config: Config, id: string): Agent {
  const agent = config.agents.get(id.toLowerCase());
  if (agent) return agent;
  throw createInputError(`There is no agent "${id}". The agents are: ${[...config.agents.keys()].join(", ")}.`);
}

/** Resolves a config path that is absolute, starts with `~`, or is relative to the state directory. */
export function resolvePath(path: string, stateDir: string): string {
  return /^~([\\/]|$)/.test(path) ? join(homedir(), path.slice(1)) : resolve(stateDir, path);
}

/** Removes unknown keys from `rawSettings`, with a warning for each. */
function validateSettings(rawSettings: unknown, warnings: string[], source: string): Settings {
  const result = configSchema.safeParse(rawSettings);
  if (result.success) return result.data;
  const unknownKeyIssues: UnknownKeysIssue[] = result.error.issues.filter(
    (issue) => issue.code === "unrecognized_keys",
  );
  if (unknownKeyIssues.length === 0) throw createConfigError(source, describeIssues(result.error.issues));
  for (const { path, keys, suggestions = [] } of unknownKeyIssues) {
    const formatKeyPath = (key = ""): string => z.core.toDotPath([...path, key]);
    keys.forEach((key, index) => {
      const errorMessage = getUnsupportedKeyError(formatKeyPath(key));
      if (errorMessage) throw createConfigError(source, [errorMessage]);
      const advice =
        getKeyAdvice(formatKeyPath(key)) ?? `The nearest real key is ${formatKeyPath(suggestions[index])}.`;
      warnings.push(`Unknown config key ${formatKeyPath(key)} is ignored. ${advice}`);
      delete getSection(rawSettings, path)[key];
    });
  }
  return validateSettings(rawSettings, warnings, source);
}

/** Zod would drop `__proto__` keys silently. */
function removeProtoKeys(value: unknown, path: string[], warnings: string[]): void {
  if (typeof value !== "object" || value === null) return;
  for (const [key, item] of Object.entries(value)) {
    if (key !== "__proto__") removeProtoKeys(item, [...path, key], warnings);
    else if (Reflect.deleteProperty(value, key))
      warnings.push(`${[...path, key].join(".")} is ignored. Choose another name.`);
  }
}

function getSection(rawSettings: unknown, path: PropertyKey[]): Record<string, unknown> {
  const value = path.reduce<unknown>((parent, key) => Reflect.get(Object(parent), key), rawSettings);
  return isRecord(value) ? value : {};
}

function findContradictions({ agents, bindings, session, hooks }: Settings): string[] {
  const ids = agents.list.length > 0 ? agents.list.map((agent) => agent.id) : ["main"];
  const problems = [
    ...ids.map((id, index) => ids.indexOf(id) < index && `agents.list[${index}].id: "${id}" is used twice`),
    ...bindings.map(
      ({ agentId }, index) => !ids.includes(agentId) && `bindings[${index}].agentId: expected one of ${ids.join(", ")}`,
    ),
    ...hooks.mappings.map(
      ({ agentId }, index) =>
        agentId !== undefined &&
        !ids.includes(agentId) &&
        `hooks.mappings[${index}].agentId: expected one of ${ids.join(", ")}`,
    ),
    hooks.enabled && !hooks.token && "hooks.token: needed when hooks are enabled",
    session.maintenance.highWaterBytes !== undefined &&
      session.maintenance.maxDiskBytes === undefined &&
      "session.maintenance.highWaterBytes: needs maxDiskBytes",
    session.reset?.mode === "idle" &&
      (session.reset.idleMinutes ?? session.idleMinutes) === undefined &&
      'session.reset.idleMinutes: needed when the mode is "idle"',
  ];
  return problems.filter((problem) => problem !== false);
}

/** The default agent comes first. */
function resolveAgents(rawSettings: unknown, { agents }: Settings, stateDir: string): [Agent, ...Agent[]] {
  const defaultIndex = Math.max(
    0,
    agents.list.findIndex((agent) => agent.default),
  );
  const resolveAgent = (index: number): Agent => {
    const agentEntry = agents.list[index];
    const id = agentEntry?.id ?? "main";
    const mergedSettings = z
      .object(agentShape)
      .parse(
        mergeDeep(getSection(rawSettings, ["agents", "defaults"]), getSection(rawSettings, ["agents", "list", index])),
      );
    // Agents share a workspace only if each one's entry names it.
    const workspace =
      agentEntry?.workspace ?? (index === defaultIndex ? (mergedSettings.workspace ?? "workspace") : `workspace-${id}`);
    const getWorkspaceAccess = (settings?: AgentSettings): Agent["workspaceAccess"] | undefined =>
      settings?.workspaceAccess ?? settings?.sandbox?.workspaceAccess;
    const workspaceAccess = getWorkspaceAccess(agentEntry) ?? getWorkspaceAccess(mergedSettings) ?? "rw";
    // If any agent configures a heartbeat, only such agents have one. Otherwise only the default agent does.
    const hasHeartbeat = agents.list.some(({ heartbeat }) => heartbeat)
      ? agentEntry?.heartbeat
      : index === defaultIndex;
    if (!hasHeartbeat) mergedSettings.heartbeat = undefined;
    return {
      ...mergedSettings,
      id,
      name: agentEntry?.name,
      workspace: resolvePath(workspace, stateDir),
      workspaceAccess,
    };
  };
  return [
    resolveAgent(defaultIndex),
    ...agents.list.flatMap((_, index) => (index === defaultIndex ? [] : [resolveAgent(index)])),
  ];
}

function mergeDeep(defaults: unknown, overrides: unknown): unknown {
  if (!isRecord(defaults) || !isRecord(overrides)) return overrides ?? defaults;
  const keys = Object.keys({ ...defaults, ...overrides });
  return Object.fromEntries(
    keys.map((key) => [key, mergeDeep(getOwnProperty(defaults, key), getOwnProperty(overrides, key))]),
  );
}
