import type { Coordinator } from "../../cluster/coordinator.ts";
import type { Config } from "../../config/config.ts";
import { resolveAudience } from "../../sessions/audience.ts";
import { parseKey } from "../../sessions/key.ts";
import { hasAmbiguousPeer, listLinkedAudiences, planKeyMigration } from "../../sessions/key-migration.ts";
import { parseAgentId } from "../../storage/key.ts";
import type { SessionMove } from "../../storage/relocation.ts";
import type { HistoryStore, KeyedRow, RowStore, WorkspaceStore } from "../../storage/storage.ts";
import type { Audience } from "../../transcript/entry.ts";

export interface PlanDependencies {
  config: Config;
  storage: RowStore & WorkspaceStore & HistoryStore;
  coordinator: Pick<Coordinator, "isShared">;
}

interface AudienceMerge {
  agentId: string;
  from: Audience;
  to: Audience;
}

export interface MigrationPlan {
  /** Ordered so that a key is vacated before another session moves to it. */
  chatMoves: SessionMove[];
  audienceMerges: AudienceMerge[];
  chatCount: number;
}

/** Compares the stored chats with the current accounts and identity links. It writes nothing. */
export async function planMigration(dependencies: PlanDependencies, updatedSince?: number): Promise<MigrationPlan> {
  const { config, storage } = dependencies;
  const moves = new Map<string, SessionMove>();
  const mergesByAudience = new Map<string, AudienceMerge>();
  const addMerge = (merge: AudienceMerge): unknown =>
    mergesByAudience.getOrInsert(`${merge.agentId} ${merge.from}`, merge);
  const chats = await listChats(dependencies, updatedSince);
  for (const { key, row } of chats) {
    const storedAudience = hasAmbiguousPeer(config, key, row) ? await readAudience(dependencies, key) : undefined;
    const move = planKeyMigration(config, key, row, storedAudience);
    if (move) moves.set(key, move);
    // Only the first row of an audience decides where its files go, also if that row does not move.
    const from = move?.fromAudience ?? resolveAudience(config, key);
    addMerge({ agentId: parseAgentId(key), from, to: move?.toAudience ?? from });
  }
  // Files outlive their sessions, so a linked identity can have files and no row.
  for (const agentId of config.agents.keys()) {
    for (const [from, to] of listLinkedAudiences(config))
      if ((await storage.getDirectory(agentId, from).list(""))?.length) addMerge({ agentId, from, to });
  }
  const orderedMoves = new Set<SessionMove>();
  const addMove = (move: SessionMove | undefined): void => {
    if (!move || !moves.delete(move.from)) return;
    addMove(moves.get(move.to));
    orderedMoves.add(move);
  };
  for (const move of moves.values()) addMove(move);
  return {
    chatCount: chats.length,
    chatMoves: [...orderedMoves],
    audienceMerges: [...mergesByAudience.values().filter(({ from, to }) => from !== to)],
  };
}

/** Forks, sub-agents and isolated job runs keep their keys, and follow the audience of the chat they derive from. */
export async function planDerivedMoves(
  dependencies: PlanDependencies,
  { chatMoves, audienceMerges }: MigrationPlan,
): Promise<SessionMove[]> {
  const { config, storage } = dependencies;
  const movesByKey = new Map(chatMoves.map((move) => [move.from, move]));
  const rows = new Map((await storage.listRows({ limit: -1 })).rows.map(({ key, row }) => [key, row]));
  const findRootKey = (key: string): string => {
    const ancestors = new Set([key]);
    for (const ancestor of ancestors) {
      const parent = rows.get(ancestor)?.spawnedBy ?? rows.get(ancestor)?.parentSessionKey;
      if (parent && parseKey(ancestor).peer === undefined) ancestors.add(parent);
    }
    return [...ancestors].at(-1) ?? key;
  };
  const moves: SessionMove[] = [];
  for (const [key, row] of rows) {
    const { agentId, kind, peer } = parseKey(key);
    const parentKey = row.spawnedBy ?? row.parentSessionKey;
    if (peer !== undefined || !config.agents.has(agentId) || (!parentKey && kind !== "cron")) continue;
    const fromAudience = await readAudience(dependencies, key);
    if (!fromAudience) continue;
    const rootKey = findRootKey(key);
    const rootMove = movesByKey.get(rootKey);
    const isRootUnchanged = !rootMove && rows.has(rootKey) && parseKey(rootKey).peer !== undefined;
    const merge = audienceMerges.find((merge) => merge.agentId === agentId && merge.from === fromAudience);
    const toAudience = rootMove?.fromAudience === fromAudience ? rootMove.toAudience : merge?.to;
    if (!isRootUnchanged && toAudience && toAudience !== fromAudience)
      moves.push({ from: key, to: key, fromAudience, toAudience });
  }
  return moves;
}

/** Chats before their threads, and otherwise the most recently updated first. */
async function listChats({ config, storage }: PlanDependencies, updatedSince?: number): Promise<KeyedRow[]> {
  const pages = await Promise.all(
    [":direct:", ":group:", ":channel:"].map((search) => storage.listRows({ search, updatedSince, limit: -1 })),
  );
  const rowsByKey = new Map(pages.flatMap(({ rows }) => rows.map((keyedRow) => [keyedRow.key, keyedRow] as const)));
  const { chats = [], threads = [] } = Object.groupBy(rowsByKey.values(), ({ key }) => {
    const { agentId, peer, isThread } = parseKey(key);
    if (peer === undefined || !config.agents.has(agentId)) return "others";
    return isThread ? "threads" : "chats";
  });
  return [...chats, ...threads];
}

/** Reads only the header of the current transcript. An unreadable transcript must not prevent the start. */
async function readAudience({ storage, coordinator }: PlanDependencies, key: string): Promise<Audience | undefined> {
  try {
    for await (const { audience } of storage.listSessions(key)) return audience;
  } catch (error) {
    if (coordinator.isShared) throw error;
  }
  return undefined;
}
