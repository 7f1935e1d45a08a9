import type { LeaseProvider } from "../cluster/coordinator.ts";
import type { CompactionScheduler } from "../compaction/background/compaction-scheduler.ts";
import type { Config } from "../config/config.ts";
import type { ContextReport } from "../context/context-report.ts";
import type { MeasuredContext } from "../context/measured-context.ts";
import type { MemoryInjector } from "../memory/memory-injection.ts";
import type { Catalog } from "../models/catalog.ts";
import type { Clock } from "../platform/clock.ts";
import type { EngineEvent } from "../queue/events.ts";
import type { SessionQueueRegistry } from "../queue/session-queue-registry.ts";
import type { SessionLifecycle } from "../sessions/lifecycle/session-lifecycle.ts";
import type { Session, Snapshot } from "../sessions/session.ts";
import type { SessionLoader } from "../sessions/session-loader.ts";
import type { Input } from "../storage/input.ts";
import type { SessionRow } from "../storage/row.ts";
import type { HistoryStore, InboxStore, Pin, RecordStore, RowStore, Storage } from "../storage/storage.ts";

/** What the slash commands can read and change. */
export interface CommandServices {
  config: Config;
  storage: InboxStore & RowStore & HistoryStore & RecordStore & Pick<Storage, "listPins" | "search" | "spending">;
  coordinator: LeaseProvider;
  catalog: Catalog;
  clock: Clock;
  sessionLoader: SessionLoader;
  lifecycle: SessionLifecycle;
  memory: Pick<MemoryInjector, "appendPin">;
  queues: Pick<SessionQueueRegistry, "cancel" | "isRunning">;
  compactions: Pick<CompactionScheduler, "requestCompaction" | "discard">;
  measureContext(session: Snapshot): Promise<MeasuredContext>;
  reportContext(key: string): Promise<ContextReport>;
  emit(event: EngineEvent): void;
}

export interface CommandContext {
  services: CommandServices;
  key: string;
  input: Input;
  /** The text after the command name. */
  args: string;
}

/** A reply with optional changes to the row or the pins, or `"message"` if the model should answer `args`. */
export type CommandResult = { reply: string; row?: Partial<SessionRow>; pins?: Pin[] } | "message";

interface CommandBase {
  /** `/help` shows the first name. */
  names: [string, ...string[]];
  usage?: string;
  summary: string;
  /** `sessionOwner` is an owner, or a user in their own direct chat. */
  permission: "anyone" | "sessionOwner" | "owner";
  /** `args` is a message for the model, which is answered after the command has run. */
  takesMessage?: true;
  /** Aborts the running turn and the messages queued before the command, if the sender is permitted to use it. */
  isInterrupting?: true;
  /** The command can run on a session whose transcript is unreadable. */
  resetsSession?: true;
  /** After a restart it runs before the turn that it stops, so crash recovery never delays it. */
  stopsRuns?: true;
}

export interface BackgroundCommand {
  isImmediate?: undefined;
  start(context: CommandContext, session: Session): Promise<{ reply: Promise<string> }>;
}

/**
 * An immediate command skips the queue. Any other runs in queue order with exclusive access to the session; one with
 * `start` then continues outside the queue.
 */
export type Command = CommandBase &
  (
    | { isImmediate: true; run(context: CommandContext): Promise<string> }
    | { isImmediate?: undefined; run(context: CommandContext, session: Session): Promise<CommandResult> }
    | BackgroundCommand
  );

export interface CommandCall {
  command: Command;
  args: string;
}
