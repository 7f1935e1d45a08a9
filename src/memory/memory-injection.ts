import { hash } from "node:crypto";
import { escapePreservedText } from "../context/escape-markers.ts";
import type { MeasuredContext } from "../context/measured-context.ts";
import type { Snapshot } from "../sessions/session.ts";
import type { Pin, SessionStore, WorkspaceStore } from "../storage/storage.ts";
import { toContextMessage } from "../transcript/context-messages.ts";
import {
  type Entry,
  type EntryDraft,
  type EntryMetadata,
  getEntryMetadata,
  joinSections,
} from "../transcript/entry.ts";
import { getContentText } from "../transcript/message.ts";
import type { FlushScheduler } from "./flush-scheduler.ts";
import { addPin, formatNotes, formatPinChanges } from "./format-memory.ts";
import { MEMORY_FILE, type NoteFile, readNotes, selectRecentNotes } from "./notes.ts";

export interface MemoryInjectorDependencies {
  storage: SessionStore & WorkspaceStore;
  flushes: Pick<FlushScheduler, "takeLateNotes">;
  measureContext(session: Snapshot): Promise<MeasuredContext>;
}

/**
 * Puts notes and pins into the transcript: at the start of a session, at each compaction, and as appended updates.
 * Reading them for each request would change its prefix and invalidate the provider's cache.
 */
export class MemoryInjector {
  readonly #dependencies: MemoryInjectorDependencies;

  constructor(dependencies: MemoryInjectorDependencies) {
    this.#dependencies = dependencies;
  }

  /** The current pins, and the `briefed` metadata for an entry that injects them. */
  async readState({
    key,
    agent,
    audience,
  }: Snapshot): Promise<{ pins: Pin[]; briefed: NonNullable<EntryMetadata["briefed"]> }> {
    const { storage } = this.#dependencies;
    const pins = await storage.listPins(key);
    const lines =
      agent.workspaceAccess === "none"
        ? []
        : (await readNotes(storage.getDirectory(agent.id, audience), MEMORY_FILE)).lines;
    const memory = lines.length > 0 ? hash("sha1", lines.join("\n"), "base64url").slice(0, 11) : "";
    const modelPinIndexes = pins.flatMap(({ byModel }, index) => (byModel ? [index] : []));
    return { pins, briefed: { pins: pins.map(({ text }) => text), modelPinIndexes, memory } };
  }

  async readRecentNotes({ agent, audience }: Snapshot, { budget, ratio }: MeasuredContext): Promise<NoteFile[]> {
    if (agent.workspaceAccess === "none") return [];
    return selectRecentNotes(this.#dependencies.storage.getDirectory(agent.id, audience), budget.notes / ratio);
  }

  /** At most one entry, with the notes and pin changes that the live branch does not have yet. */
  async buildUpdateEntries(session: Snapshot): Promise<EntryDraft[]> {
    const { flushes, measureContext } = this.#dependencies;
    const isFirstTurn = !session.entries.some((entry) => entry.type === "message" || entry.type === "compaction");
    const needsAllNotes = (await flushes.takeLateNotes(session.key, isFirstTurn)) || isFirstTurn;
    const { pins, briefed } = await this.readState(session);
    const injections = session.entries.filter((entry) => getEntryMetadata(entry).briefed);
    const lastInjection = getEntryMetadata(injections.at(-1) ?? {}).briefed;
    const hasMemoryChanged = briefed.memory !== (lastInjection?.memory ?? "");
    // An unknown model fails the turn later, after the message is stored.
    const context =
      needsAllNotes || hasMemoryChanged ? await measureContext(session).catch(() => undefined) : undefined;
    const files = context ? await this.readRecentNotes(session, context) : [];
    const candidates = files.filter(({ path }) => needsAllNotes || path === MEMORY_FILE);
    const { text, sections } = joinSections([
      ["memory", formatNotes(removeInjectedLines(candidates, injections))],
      ["pins", formatPinChanges(lastInjection?.pins ?? [], pins)],
    ]);
    const customType = "tidemark.briefing";
    const details = { tidemark: { sections, briefed } };
    if (text) return [{ type: "custom_message", customType, content: text, display: false, details }];
    return hasMemoryChanged && context ? [{ type: "custom", customType, details }] : [];
  }

  /** Returns `pins` (default: the stored ones) plus `pin`, without storing them. Throws if they exceed the pin budget. */
  async appendPin(session: Snapshot, pin: Pin, pins?: Pin[]): Promise<Pin[]> {
    const { storage, measureContext } = this.#dependencies;
    const { budget, ratio } = await measureContext(session);
    return addPin(pins ?? (await storage.listPins(session.key)), pin, budget.pins / ratio);
  }
}

function removeInjectedLines(files: readonly NoteFile[], injections: readonly Entry[]): NoteFile[] {
  if (files.length === 0) return [];
  const injectedLines = new Set(
    injections.flatMap((entry) => getContentText(toContextMessage(entry)?.content ?? "").split("\n")),
  );
  return files
    .map(({ path, lines }) => ({ path, lines: lines.filter((line) => !injectedLines.has(escapePreservedText(line))) }))
    .filter(({ lines }) => lines.length > 0);
}
