import { isRecord, parseObject } from "../../platform/record.ts";
import { formatNameList, getFields, toRecords, toStrings } from "../lenient-fields.ts";
import type { Fields, OpenClawState, Source, SourceSession } from "../source.ts";
import type { SourceDirectory } from "../source-directory.ts";
import { openDatabase } from "./open-database.ts";
import { readFileSessions } from "./read-file-sessions.ts";
import { readSqliteSessions } from "./read-sqlite-sessions.ts";
import { readWorkspaces, resolveStatePath } from "./read-workspaces.ts";

/** The schema versions of OpenClaw 2026.9.6. */
const AGENT_SCHEMA_VERSION = 23;
const STATE_SCHEMA_VERSION = 18;

const getAgentDatabasePath = (id: string): string => `agents/${id}/agent/openclaw-agent.sqlite`;

export function isOpenClaw(directory: SourceDirectory): boolean {
  const markerPaths = directory
    .listNames("agents")
    .flatMap((id) => [getAgentDatabasePath(id), `agents/${id}/sessions`]);
  return ["openclaw.json", ...markerPaths].some((path) => directory.resolvePath(path));
}

export function readOpenClaw(directory: SourceDirectory): Source {
  const settings = normalizeAgentList(directory.readJson("openclaw.json") ?? {});
  const mainKey = String(getFields(settings, "session").mainKey ?? "main").toLowerCase();
  const agentIds = listAgentIds(directory, settings);
  const leftOut: string[] = [];
  const statePath = directory.resolvePath("state/openclaw.sqlite");
  const sessions = agentIds.flatMap((agentId): SourceSession[] => {
    const path = directory.resolvePath(getAgentDatabasePath(agentId));
    const agent = { directory, agentId, mainKey, leftOut };
    return path ? readSqliteSessions(agent, openDatabase(path, AGENT_SCHEMA_VERSION)) : readFileSessions(agent);
  });
  const { jobs, pairedSenders } = statePath ? readStateDatabase(statePath) : readStateFiles(directory, settings);
  const files = readWorkspaces(directory, settings, agentIds, leftOut);
  const skippedDirectories = ["cron/runs", "media", "skills", "extensions", "credentials"].filter((path) =>
    directory.resolvePath(path),
  );
  leftOut.push(...formatNameList("Directories that Tidemark does not import", skippedDirectories));
  if (getFields(settings, "session").store) leftOut.push("Sessions that session.store keeps outside agents/.");
  return {
    format:
      statePath || agentIds.some((id) => directory.resolvePath(getAgentDatabasePath(id)))
        ? "openclaw-sqlite"
        : "openclaw-files",
    sessions,
    openclaw: { root: directory.root, settings, agentIds, mainKey, pairedSenders, jobs, files },
    leftOut,
  };
}

/** Converts `agents.entries` (OpenClaw 2026.9, keyed by id) to `agents.list`. */
function normalizeAgentList(settings: Fields): Fields {
  const { entries, ...agents } = getFields(settings, "agents");
  if (!isRecord(entries)) return settings;
  const agentList = Object.entries(entries).map(([id, agent]) => ({ id, ...getFields(agent) }));
  return { ...settings, agents: { ...agents, list: agentList } };
}

function listAgentIds(directory: SourceDirectory, settings: Fields): string[] {
  const agentList = toRecords(getFields(settings, "agents").list);
  const defaultAgent = agentList.find((agent) => agent.default) ?? agentList[0] ?? { id: "main" };
  const storedIds = directory.listNames("agents").filter((id) => directory.listNames("agents", id).length > 0);
  return [
    ...new Set([
      ...toStrings([defaultAgent, ...agentList].map(({ id }) => id)).map((id) => id.toLowerCase()),
      ...storedIds,
    ]),
  ];
}

function readStateDatabase(path: string): Pick<OpenClawState, "jobs" | "pairedSenders"> {
  const database = openDatabase(path, STATE_SCHEMA_VERSION);
  const jobs = database.all<{ id: string; json: string }>(
    "SELECT job_id AS id, job_json AS json FROM cron_jobs ORDER BY sort_order",
  );
  const senders = database.all<{ channel: string; ids: string }>(
    `SELECT channel_key AS channel, json_group_array(entry) AS ids FROM channel_pairing_allow_entries
      WHERE account_id = 'default' GROUP BY channel_key`,
  );
  return {
    jobs: jobs.map(({ id, json }) => ({ id, ...parseObject(json) })),
    pairedSenders: new Map(senders.map(({ channel, ids }) => [channel, toStrings(JSON.parse(ids))])),
  };
}

function readStateFiles(directory: SourceDirectory, settings: Fields): Pick<OpenClawState, "jobs" | "pairedSenders"> {
  const pairedSenders = new Map<string, string[]>();
  for (const name of directory.listNames("credentials")) {
    const channel = /^([a-z]+)(-default)?-allowFrom\.json$/.exec(name)?.[1];
    if (!channel) continue;
    pairedSenders.set(channel, [
      ...(pairedSenders.get(channel) ?? []),
      ...toStrings(directory.readJson("credentials", name)?.allowFrom),
    ]);
  }
  const jobFilePath = resolveStatePath(directory, getFields(settings, "cron").store) ?? "cron/jobs.json";
  return { jobs: toRecords(directory.readJson(jobFilePath)?.jobs), pairedSenders };
}
