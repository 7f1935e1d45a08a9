import { type Config, getAgent } from "../config/config.ts";
import { describeError } from "../platform/error.ts";
import { splitIntoBatches } from "../platform/iteration.ts";
import { sum } from "../platform/record.ts";
import { checkJob } from "../schedule/job.ts";
import { JobFile } from "../schedule/job-file.ts";
import { resolveRealPath } from "../storage/files/disk-directory.ts";
import { isInside } from "../storage/files/state-layout.ts";
import { IDENTITY_CHECKPOINT } from "../storage/records.ts";
import type { Storage } from "../storage/storage.ts";
import { DamagedLineCounter } from "./damaged-line-counter.ts";
import { formatNameList, getFields } from "./lenient-fields.ts";
import { translateJob } from "./openclaw/translate-job.ts";
import { type ImportTarget, planSessions } from "./plan-sessions.ts";
import type { Fields, ImportChecklist, Source, WorkspaceFile } from "./source.ts";

export interface ImportOptions {
  config: Config;
  storage: Storage;
  now: number;
  dryRun?: boolean;
  /** The target, for a format without agents or keys. The caller validates `agentId` and `key`. */
  agentId?: string;
  key?: string;
  onProgress?(doneCount: number, totalCount: number): void;
}

export interface ImportResult extends ImportChecklist {
  sessions: number;
  archives: number;
  files: number;
  jobs: number;
  /** The number of sessions that an earlier run imported. */
  alreadyThere: number;
  keys: string[];
}

const FILE_CONCURRENCY = 16;

/** Writes `source` to storage. Existing data is skipped, so a second run completes an interrupted one. */
export async function importSource(source: Source, options: ImportOptions): Promise<ImportResult> {
  const { config, storage, dryRun, onProgress } = options;
  const { root = "", agentIds = [], files = [], jobs = [], settings } = source.openclaw ?? {};
  const resolveAgentId: ImportTarget["resolveAgentId"] = (id = agentIds[0]) => {
    if (id === undefined) return options.agentId ?? config.defaultAgent.id;
    if (config.agents.has(id)) return id;
    return id === agentIds[0] && !agentIds.includes(config.defaultAgent.id) ? config.defaultAgent.id : undefined;
  };
  const existingKeys = new Set([
    ...(await storage.listRows({ limit: -1 })).rows.map(({ key }) => key),
    ...(await storage.listPendingKeys()),
  ]);
  const plan = planSessions(source, {
    ...options,
    resolveAgentId,
    existingKeys,
    importRecords: await storage.records.list("seen"),
  });
  const checklist: ImportChecklist = { toDo: plan.toDo, leftOut: plan.leftOut };
  const workspaceFiles = files.flatMap((file) => {
    const agent = config.agents.get(resolveAgentId(file.agentId) ?? "");
    // Skip an agent whose configured workspace is inside the source directory.
    return agent && !isInside(root, resolveRealPath(agent.workspace)) ? [{ ...file, agentId: agent.id }] : [];
  });
  const totalCount = plan.sessions.length + workspaceFiles.length;

  // Import jobs first, so that an unreadable job file fails before the slow session copy.
  const jobCount = await addJobs(jobs, { resolveAgentId, keys: plan.keys }, options, checklist);
  const damageCounter = new DamagedLineCounter();
  const sessions = plan.sessions.map((session) => damageCounter.instrumentSession(session));
  if (!dryRun) await storage.records.change({ drop: [IDENTITY_CHECKPOINT] });
  if (!dryRun) await storage.importer.addSessions(sessions, (doneCount) => onProgress?.(doneCount, totalCount));
  // Damaged lines are detected only by reading, so a dry run reads every transcript.
  else for (const { readBody } of sessions.flatMap(({ transcripts }) => transcripts)) for (const _chunk of readBody());
  checklist.leftOut.push(...damageCounter.formatReport());
  const fileCount = await addFiles(workspaceFiles, options, checklist, (doneCount) =>
    onProgress?.(plan.sessions.length + doneCount, totalCount),
  );

  checklist.toDo.push(
    ...formatNameList(
      "Add these agents to agents.list and import again, because their data was skipped",
      agentIds.filter((id) => !resolveAgentId(id)),
    ),
  );
  const sourceDmScope = getFields(settings, "session").dmScope ?? "main";
  if (sourceDmScope !== "main" && sourceDmScope !== config.session.dmScope)
    checklist.toDo.push(
      `Set session.dmScope to "${sourceDmScope}", so that every direct chat continues in its imported session.`,
    );
  if (config.session.maintenance.mode === "enforce")
    checklist.toDo.push(
      "Maintenance is enforced, and imported sessions keep their age. Run tidemark sessions cleanup --dry-run.",
    );
  return {
    sessions: plan.sessions.length,
    archives: sum(plan.sessions, ({ transcripts }) => transcripts.length - 1),
    files: fileCount,
    jobs: jobCount,
    alreadyThere: plan.skippedCount,
    keys: [...plan.keys.values()],
    toDo: checklist.toDo,
    leftOut: [...source.leftOut, ...checklist.leftOut],
  };
}

async function addJobs(
  sourceJobs: Fields[],
  { resolveAgentId, keys }: Pick<ImportTarget, "resolveAgentId"> & { keys: ReadonlyMap<string, string> },
  { config, storage, dryRun }: ImportOptions,
  { toDo, leftOut }: ImportChecklist,
): Promise<number> {
  const jobFile = new JobFile(storage.jobs, config);
  const jobIds = new Set((await jobFile.read()).ids);
  const newJobs: Fields[] = [];
  for (const sourceJob of sourceJobs) {
    const { job, changes } = translateJob(sourceJob, (key) => keys.get(key) ?? keys.get(key.toLowerCase()) ?? key);
    if (jobIds.has(job.id)) continue;
    const title = `The job ${JSON.stringify(sourceJob.name ?? job.id)}`;
    try {
      const agentId = job.agentId ? String(job.agentId).toLowerCase() : undefined;
      job.agentId = getAgent(config, resolveAgentId(agentId) ?? String(agentId)).id;
      jobIds.add(checkJob(config, job).id);
      newJobs.push(job);
      if (changes.length > 0) toDo.push(`${title} has changed: ${changes.join("; ")}.`);
    } catch (error) {
      leftOut.push(`${title}, which cannot run in Tidemark: ${describeError(error)}`);
    }
  }
  if (newJobs.length === 0) return 0;
  if (!dryRun) await jobFile.change((jobs) => [...jobs, ...newJobs]);
  toDo.push(`Once OpenClaw is stopped, start the paused jobs that you want: tidemark cron edit JOB --enable.`);
  return newJobs.length;
}

async function addFiles(
  files: WorkspaceFile[],
  { storage: { importer }, dryRun }: ImportOptions,
  { leftOut }: ImportChecklist,
  onDone: (count: number) => void,
): Promise<number> {
  const conflictingPaths: string[] = [];
  let [addedCount, doneCount] = [0, 0];
  const addFile = async ({ agentId, path, read }: WorkspaceFile): Promise<void> => {
    const [file, existingBytes] = [await read(), await importer.readFile(agentId, path)];
    if (existingBytes && !existingBytes.equals(file.bytes)) conflictingPaths.push(path);
    if (!existingBytes && !dryRun) await importer.addFile(agentId, path, file);
    if (!existingBytes) addedCount++;
    onDone(++doneCount);
  };
  for (const batch of splitIntoBatches(files, FILE_CONCURRENCY)) await Promise.all(batch.map(addFile));
  leftOut.push(...formatNameList("Workspace files that already exist with different content", conflictingPaths.sort()));
  return addedCount;
}
