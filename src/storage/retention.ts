/** A Tidemark or OpenClaw file in an agent's sessions directory. */
export interface StoredFile {
  name: string;
  /** A `sidecar` is a checkpoint, a trajectory or a repair's backup. */
  kind: "transcript" | "reset" | "deleted" | "sidecar";
  bytes: number;
  /** When it was archived, or else last written. */
  time: number;
  /** The session key, for a `reset` archive. */
  key?: string;
}

export interface InventorySession {
  key: string;
  updatedAt: number;
  chatType: string | null;
  /** The current transcript, its predecessors and their sidecars. Two rows can share a file. */
  files: StoredFile[];
}

export interface Inventory {
  agentId: string;
  /** The size of the whole sessions directory. */
  bytes: number;
  /** Least recently updated first. */
  sessions: InventorySession[];
  /** Files that no row references. */
  orphans: StoredFile[];
}

export interface RemovalPlan {
  sessions: { session: InventorySession; keepsPins: boolean; archives: StoredFile[]; deletes: StoredFile[] }[];
  files: StoredFile[];
}

export interface RemovalHooks {
  /** Called immediately before removal. A session that is busy, or has changed since the inventory, is retained. */
  isBusy(key: string): boolean;
  /** Called with the key of each removed session and the name of each removed file. */
  onRemoved(name: string): void;
  signal: AbortSignal;
}

export interface RetentionStore {
  listInventory(agentId: string, signal?: AbortSignal): Promise<Inventory>;
  /** Removes all rows before any file, so an interruption leaves no row without its transcript. */
  remove(inventory: Inventory, plan: RemovalPlan, hooks: RemovalHooks): Promise<void>;
}
