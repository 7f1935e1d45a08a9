import { hash } from "node:crypto";
import type { Coordinator } from "../../cluster/coordinator.ts";
import type { Config } from "../../config/config.ts";
import type { Clock } from "../../platform/clock.ts";
import { DAY_MS } from "../../platform/clock.ts";
import type { Log } from "../../platform/log.ts";
import { runWithClaims } from "../../queue/run-with-claims.ts";
import { getJobSessionKey } from "../../schedule/job.ts";
import { JobFile } from "../../schedule/job-file.ts";
import { resolveAudience } from "../../sessions/audience.ts";
import { parseKey } from "../../sessions/key.ts";
import { resolveSenderKey } from "../../sessions/key-migration.ts";
import { buildMergeExcerpt } from "../../sessions/lifecycle/reset-excerpt.ts";
import { IDENTITY_CHECKPOINT } from "../../storage/records.ts";
import type { SessionMove } from "../../storage/relocation.ts";
import type { SessionRow } from "../../storage/row.ts";
import { isMoreRecent } from "../../storage/shared/relocation.ts";
import type { Storage } from "../../storage/storage.ts";
import { type MigrationPlan, planDerivedMoves, planMigration } from "./identity-migration-plan.ts";

/** With fewer chats every start checks them all, which is quick and also covers manual edits of old rows. */
const MIN_CHATS_FOR_CHECKPOINT = 500;

export interface IdentityMigrationDependencies {
  config: Config;
  storage: Storage;
  coordinator: Coordinator;
  clock: Clock;
  log: Log;
}

/**
 * Moves stored chats to the keys and audiences that the current accounts and identity links give them. The plan is
 * derived from the chats' rows, which move last, so the next start completes an interrupted migration.
 */
export class IdentityMigration {
  readonly #dependencies: IdentityMigrationDependencies;
  readonly #jobFile: JobFile;
  #completion?: Promise<void>;

  constructor(dependencies: IdentityMigrationDependencies) {
    this.#dependencies = dependencies;
    this.#jobFile = new JobFile(dependencies.storage.jobs, dependencies.config);
  }

  /** Migrates once per process. After a failure, the next call retries. */
  ensureComplete(): Promise<void> {
    this.#completion ??= this.#migrate().catch((error: unknown) => {
      this.#completion = undefined;
      throw error;
    });
    return this.#completion;
  }

  async #migrate(): Promise<void> {
    const dependencies = this.#dependencies;
    const { config, storage, coordinator, clock } = dependencies;
    const { identityLinks, dmScope, owners } = config.session;
    const settingsHash = hash("sha256", JSON.stringify([identityLinks, dmScope, owners, [...config.agents.keys()]]));
    const [checkpoint] = await storage.records.list(IDENTITY_CHECKPOINT.kind, IDENTITY_CHECKPOINT.key);
    // With unchanged settings, only a gateway that still ran with older ones can have stored a chat under an old key.
    const updatedSince = checkpoint?.value === settingsHash ? clock.now() - DAY_MS : undefined;
    if (checkpoint && updatedSince === undefined) await storage.records.change({ drop: [checkpoint] });
    const { chatMoves, audienceMerges, chatCount } = await planMigration(dependencies, updatedSince);
    if (chatMoves.length + audienceMerges.length > 0) {
      // Another gateway may have done the work while this one waited for the lease.
      await coordinator.runWithLease("identity migration", undefined, async () =>
        this.#apply(await planMigration(dependencies)),
      );
    } else await this.#retargetJobs(new Map());
    if (updatedSince === undefined && chatCount >= MIN_CHATS_FOR_CHECKPOINT)
      await storage.records.change({ put: [{ ...IDENTITY_CHECKPOINT, value: settingsHash }] });
    await this.#rerouteInputs();
  }

  async #apply(plan: MigrationPlan): Promise<void> {
    const { storage, log } = this.#dependencies;
    const newKeys = new Map(plan.chatMoves.map(({ from, to }) => [from, to]));
    await this.#retargetJobs(newKeys);
    for (const move of await planDerivedMoves(this.#dependencies, plan)) await this.#moveSession(move, newKeys);
    for (const { agentId, from, to } of plan.audienceMerges) await storage.relocator.mergeAudience(agentId, from, to);
    for (const move of plan.chatMoves) {
      await this.#moveSession(move, newKeys);
      log.info({ key: move.to }, `Moved the session ${move.from} to ${move.to}.`);
    }
  }

  #moveSession(move: SessionMove, newKeys: ReadonlyMap<string, string>): Promise<void> {
    const { storage } = this.#dependencies;
    return runWithClaims(storage, [move.from, move.to], async () => {
      const [source, target] = await Promise.all([storage.getRow(move.from), storage.getRow(move.to)]);
      if (!source) return;
      if (target && move.from !== move.to) await this.#queueExcerpt(move, isMoreRecent(source, target));
      const rowPatch: Partial<SessionRow> = {};
      for (const field of ["parentSessionKey", "spawnedBy"] as const)
        rowPatch[field] = source[field] && (newKeys.get(source[field]) ?? source[field]);
      if (parseKey(move.from).peer !== parseKey(move.to).peer) rowPatch.caseUnknown = undefined;
      await storage.relocator.moveSession({ ...move, rowPatch });
    });
  }

  /** Gives the next turn the last messages of the session that the merge archives. */
  async #queueExcerpt({ from, to, fromAudience, toAudience }: SessionMove, isSourceCurrent: boolean): Promise<void> {
    const { storage, clock, config } = this.#dependencies;
    // An unreadable transcript is still moved. It only has no excerpt.
    const archivedSession = await storage.readSession(isSourceCurrent ? to : from).catch(() => undefined);
    const audience = archivedSession?.header?.tidemark?.audience ?? fromAudience;
    if (!archivedSession || (audience === fromAudience ? toAudience : audience) !== resolveAudience(config, to)) return;
    const text = buildMergeExcerpt(archivedSession.entries);
    if (!text) return;
    const value = { text, source: "identity link", at: clock.now() };
    await storage.records.change({
      put: [{ kind: "notice", key: to, id: `merge ${archivedSession.row.sessionId}`, value }],
    });
  }

  /** A reminder follows the sender and account that it is delivered to. Any other job follows its session. */
  async #retargetJobs(newKeys: ReadonlyMap<string, string>): Promise<void> {
    const { config } = this.#dependencies;
    const targets = new Map<unknown, string>();
    for (const job of (await this.#jobFile.read()).jobs) {
      const key = getJobSessionKey(config, job);
      const { channel: lastChannel, accountId: lastAccountId } = job.delivery;
      const route = { lastChannel, lastAccountId, lastSender: job.askedBy };
      const newKey = job.askedBy ? resolveSenderKey(config, key, route) : (newKeys.get(key) ?? key);
      if (newKey !== key) targets.set(job.id, `session:${newKey}`);
    }
    if (targets.size === 0) return;
    await this.#jobFile.change((jobs) =>
      jobs.map((job) => (targets.has(job.id) ? { ...job, sessionTarget: targets.get(job.id) } : job)),
    );
  }

  /** A waiting message follows its own sender and account, which need not be those in the row of its key. */
  async #rerouteInputs(): Promise<void> {
    const { config, storage } = this.#dependencies;
    for (const key of await storage.listPendingKeys()) {
      if (parseKey(key).peer === undefined) continue;
      for (const { input } of await storage.listInbox(key)) {
        const address = input.address ?? input.machine?.to?.address;
        if (!address || !input.sender.id) continue;
        const route = { lastChannel: address.channel, lastAccountId: address.accountId, lastSender: input.sender.id };
        const newKey = resolveSenderKey(config, key, route);
        if (newKey !== key)
          await runWithClaims(storage, [key, newKey], () => storage.relocator.moveInput(key, newKey, input.runId));
      }
    }
  }
}
