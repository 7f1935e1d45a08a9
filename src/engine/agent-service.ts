import { dirname, join, sep } from "node:path";
import type { Config } from "../config/config.ts";
import { type Agent, getAgent } from "../config/config.ts";
import { getConfiguredWindow } from "../context/measured-context.ts";
import type { Catalog } from "../models/catalog.ts";
import {
  formatCapUsage,
  getSpendingCaps,
  getUsageReport,
  SPENDING_WARNING_RATIO,
  type UsageTotals,
} from "../models/usage-tracking.ts";
import type { Clock } from "../platform/clock.ts";
import { createInputError } from "../platform/error.ts";
import type { Cron } from "../schedule/cron.ts";
import { getJobSessionKey } from "../schedule/job.ts";
import { parseAgentId } from "../storage/key.ts";
import type { InboxStore, RowStore, Storage, UserDataStore } from "../storage/storage.ts";
import type { SessionWorkServices } from "./runs/stop-session-work.ts";
import { stopAllWork } from "./runs/stop-session-work.ts";

export type AgentUsage = Record<"today" | "month" | "total", UsageTotals> & { agentId: string; warnings: string[] };

export interface DeletedAgent {
  agentId: string;
  removedBindings: number;
  removedJobs: number;
  /** Path of the config file's backup from before the edit. */
  backup?: string;
  /** Location of the agent's archived sessions. */
  movedTo?: string;
  workspace: string;
}

export interface AgentServiceDependencies extends SessionWorkServices {
  config: Config;
  storage: RowStore & InboxStore & UserDataStore & Pick<Storage, "spending">;
  catalog: Catalog;
  clock: Clock;
}

export class AgentService {
  readonly #dependencies: AgentServiceDependencies;
  readonly #cron: Cron;

  constructor(dependencies: AgentServiceDependencies, cron: Cron) {
    this.#dependencies = dependencies;
    this.#cron = cron;
  }

  /** Returns the model of sessions without an override. `window` is undefined if the model is not in the catalog. */
  async getDefaultModel(agent: Agent): Promise<{ modelRef: string; window?: number }> {
    const { catalog } = this.#dependencies;
    const { ref } = catalog.getDefaultModel(agent);
    const model = await catalog.get(ref).catch(() => undefined);
    return { modelRef: ref, window: model && getConfiguredWindow(model, agent) };
  }

  async getUsage(agent: Agent): Promise<AgentUsage> {
    const nearlyReachedCaps = (await getSpendingCaps(this.#dependencies, { agent })).filter(
      ({ spentUsd, limitUsd }) => spentUsd >= limitUsd * SPENDING_WARNING_RATIO,
    );
    return {
      agentId: agent.id,
      ...(await getUsageReport(this.#dependencies, { agent })),
      warnings: nearlyReachedCaps.map((cap) => `Agent ${agent.id}: ${formatCapUsage(cap)}`),
    };
  }

  /** Throws if the config names a model that does not exist. */
  async checkModels(): Promise<void> {
    const { config, catalog } = this.#dependencies;
    const modelRefs = config.agents.values().flatMap((agent) => {
      const { compaction, heartbeat, subagents } = agent;
      const modelNames = [compaction.model, compaction.memoryFlush.model, heartbeat?.model, subagents.model];
      const backgroundRefs = modelNames
        .filter((name) => name !== undefined)
        .map((name) => catalog.resolveRef(agent, name));
      return [...catalog.listAgentModels(agent), ...backgroundRefs];
    });
    await Promise.all(modelRefs.map((ref) => catalog.get(ref)));
  }

  /** Removes the agent from the config file, stops its work, removes its jobs and bindings, and archives its sessions. */
  async delete(agentId: string): Promise<DeletedAgent> {
    const { config, storage, queues } = this.#dependencies;
    const { id, workspace } = getAgent(config, agentId);
    if (id === config.defaultAgent.id) throw createInputError(`${id} is the default agent, and cannot be deleted.`);
    // Edit the config first: a failed edit changes nothing, and a later crash only leaves the agent unserved.
    const configEdit = (await import("../config/edit-config.ts")).removeAgentFromConfig(config, id);
    const acceptInputAgain = queues.blockKeys((key) => parseAgentId(key) === id);
    try {
      config.bindings = config.bindings.filter((binding) => binding.agentId !== id);
      const jobs = (await this.#cron.read()).jobs.filter((job) =>
        [job.agentId, parseAgentId(getJobSessionKey(config, job))].includes(id),
      );
      for (const job of jobs) await this.#cron.remove(job.id);
      const { rows } = await storage.listRows({ agentId: id, limit: -1 });
      const keys = [
        ...rows.map(({ key }) => key),
        ...(await storage.listPendingKeys()).filter((key) => parseAgentId(key) === id),
      ];
      for (const key of new Set(keys)) await stopAllWork(this.#dependencies, key);
      config.agents.delete(id);
      const movedTo = await storage.archiveAgent(id);
      // A workspace inside the agent's directory has moved with it.
      const oldDirectory = movedTo && join(dirname(movedTo), id, sep);
      const hasMoved = oldDirectory && join(workspace, sep).startsWith(oldDirectory);
      const newWorkspace = hasMoved ? join(movedTo, workspace.slice(oldDirectory.length)) : workspace;
      return { agentId: id, ...configEdit, movedTo, removedJobs: jobs.length, workspace: newWorkspace };
    } finally {
      acceptInputAgain();
    }
  }
}
