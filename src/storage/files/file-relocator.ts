import { readdir, readFile, rm } from "node:fs/promises";
import { basename, dirname, join, relative, sep } from "node:path";
import type { Audience, Header } from "../../transcript/entry.ts";
import { formatLine } from "../../transcript/line.ts";
import type { Relocator, SessionMove } from "../relocation.ts";
import type { SessionRow } from "../row.ts";
import { buildArchiveName, getTranscriptStem } from "../shared/file-names.ts";
import {
  linkEarlierSession,
  mergePins,
  orderMergedSessions,
  planFileMerge,
  relocateHeader,
  relocateRecordValue,
} from "../shared/relocation.ts";
import type { FileStorageDependencies } from "./dependencies.ts";
import {
  createDirectory,
  renameWithRetry,
  replaceFile,
  statIfExists,
  syncParentDirectory,
  toStorageError,
} from "./disk.ts";
import { syncAncestorDirectories } from "./durability.ts";
import { readPins, savePins } from "./journal/pin-table.ts";
import type { FileSearch } from "./search/file-search.ts";
import { listLineageFiles, type TranscriptFile, walkSessionFiles, walkSessions } from "./transcripts/lineage.ts";
import { splitTranscript } from "./transcripts/read-chunks.ts";
import { archiveFiles } from "./transcripts/start-transcript.ts";

interface LocatedSession {
  row: SessionRow;
  path: string;
}

/** Transcripts keep their names, so their links stay valid. The journal transaction is the commit point of a move. */
export class FileRelocator implements Relocator {
  readonly #dependencies: FileStorageDependencies;
  readonly #search: FileSearch;

  constructor(dependencies: FileStorageDependencies, search: FileSearch) {
    this.#dependencies = dependencies;
    this.#search = search;
  }

  async moveSession(move: SessionMove): Promise<void> {
    const { journal, rows, transcripts, clock, onChange } = this.#dependencies;
    const { from, to } = move;
    try {
      const source = await this.#locateSession(from, move.rowPatch);
      if (!source) return;
      const target = from === to ? undefined : await this.#locateSession(to);
      const [currentSession, earlierSession] = orderMergedSessions(
        source,
        target,
        ({ path }) => statIfExists(path) !== undefined,
      );
      // The index stores audiences and byte offsets, and both change with a header.
      await this.#search.dropKeys([from, to]);
      // The current transcript is rewritten last, because its header shows whether the move is still pending.
      for (const { path, header } of (await listLineageFiles(source.path, transcripts.getHeader)).reverse()) {
        // A manually copied row can reference another key's transcript.
        if (header && [from, to].includes(header.tidemark?.sessionKey ?? from))
          await this.#replaceHeader(path, relocateHeader(header, move));
      }
      const now = clock.now();
      const archive = earlierSession && (await this.#linkSessions(currentSession, earlierSession, move, now));
      const earlierSessionFile = currentSession.row.earlierSessionFile ?? archive?.name;
      await journal.write(() => {
        if (from !== to) {
          savePins(journal, to, mergePins(readPins(journal, to), readPins(journal, from)));
          savePins(journal, from, []);
          for (const table of ["inputs", "records"]) {
            journal.run(`UPDATE OR IGNORE ${table} SET key = ? WHERE key = ?`, to, from);
            journal.run(`DELETE FROM ${table} WHERE key = ?`, from);
          }
          rows.change(from, () => undefined, now);
        }
        const sql = "SELECT seq, value FROM records WHERE kind = 'flush' AND key = ?";
        for (const { seq, value } of journal.all<{ seq: number; value: string }>(sql, to)) {
          const relocatedJson = JSON.stringify(relocateRecordValue(journal.parseJson(value), move));
          journal.run("UPDATE records SET value = ? WHERE seq = ?", relocatedJson, seq);
        }
        rows.change(to, () => ({ ...currentSession.row, sessionFile: currentSession.path, earlierSessionFile }), now);
      });
      await archiveFiles(this.#dependencies, to, archive?.files ?? [], "reset", now);
      await this.#search.dropKeys([from, to]);
      onChange(to, move.toAudience);
    } catch (error) {
      throw toStorageError(`move the session ${from} to ${to}`, error);
    }
  }

  moveInput(from: string, to: string, runId: string): Promise<void> {
    const { journal } = this.#dependencies;
    return journal.write(() => {
      for (const [table, column] of Object.entries({ inputs: "run_id", records: "id" })) {
        journal.run(`UPDATE OR IGNORE ${table} SET key = ? WHERE key = ? AND ${column} = ?`, to, from, runId);
        journal.run(`DELETE FROM ${table} WHERE key = ? AND ${column} = ?`, from, runId);
      }
    });
  }

  async mergeAudience(agentId: string, from: Audience, to: Audience): Promise<void> {
    const { layout, journal } = this.#dependencies;
    try {
      await mergeDirectory(layout.getAudienceDirectory(agentId, from), layout.getAudienceDirectory(agentId, to));
      await journal.write(() => {
        journal.run(
          `INSERT INTO spending (agent_id, day, person, purpose, calls, input, output, cost, unpriced)
           SELECT agent_id, day, ?3, purpose, calls, input, output, cost, unpriced FROM spending WHERE agent_id = ?1 AND person = ?2
           ON CONFLICT DO UPDATE SET calls = calls + excluded.calls, input = input + excluded.input,
             output = output + excluded.output, cost = cost + excluded.cost, unpriced = unpriced + excluded.unpriced`,
          ...[agentId, from, to],
        );
        journal.run("DELETE FROM spending WHERE agent_id = ? AND person = ?", agentId, from);
      });
    } catch (error) {
      throw toStorageError(`merge the files of ${from} into ${to}`, error);
    }
  }

  async #locateSession(key: string, rowPatch?: Partial<SessionRow>): Promise<LocatedSession | undefined> {
    const row = await this.#dependencies.loadRow(key);
    return row && { row: { ...row, ...rowPatch }, path: this.#dependencies.layout.resolveTranscriptPath(key, row) };
  }

  /** Links `earlierSession` before `currentSession`'s oldest session. Returns its archive name and files to rename. */
  async #linkSessions(
    currentSession: LocatedSession,
    earlierSession: LocatedSession,
    move: SessionMove,
    now: number,
  ): Promise<{ name: string; files: TranscriptFile[] } | undefined> {
    const { getHeader } = this.#dependencies.transcripts;
    const files = await Array.fromAsync(walkSessionFiles(earlierSession.path, getHeader));
    if (files.length === 0 || earlierSession.path === currentSession.path) return undefined;
    const sessions = await Array.fromAsync(walkSessions(currentSession.path, getHeader));
    // An interrupted attempt may have linked them already.
    const linkedIndex = sessions.findIndex(({ path }) => path === earlierSession.path);
    const oldestSession = (linkedIndex < 0 ? sessions : sessions.slice(0, linkedIndex)).at(-1);
    const name = basename(buildArchiveName(earlierSession.path, "reset", now));
    if (oldestSession?.header)
      await this.#replaceHeader(oldestSession.path, linkEarlierSession(oldestSession.header, name, move));
    return { name, files: files.filter(({ path }) => getTranscriptStem(path) === basename(path)) };
  }

  async #replaceHeader(path: string, header: Header): Promise<void> {
    const transcript = splitTranscript(path);
    if (!transcript || formatLine(transcript.header) === formatLine(header)) return;
    await replaceFile(path, Iterator.concat([Buffer.from(formatLine(header))], transcript.readBody()));
    this.#dependencies.transcripts.invalidate(path);
  }
}

/** Each source file is removed only after its content is durable in `targetDirectory`. */
async function mergeDirectory(sourceDirectory: string, targetDirectory: string): Promise<void> {
  if (!statIfExists(sourceDirectory)) return;
  const readTarget = async (path: string): Promise<Buffer | "directory" | undefined> => {
    const stats = statIfExists(join(targetDirectory, path));
    return stats && (stats.isFile() ? readFile(join(targetDirectory, path)) : "directory");
  };
  for (const entry of await readdir(sourceDirectory, { recursive: true, withFileTypes: true })) {
    if (entry.isDirectory()) continue;
    const sourcePath = join(entry.parentPath, entry.name);
    const relativePath = relative(sourceDirectory, sourcePath).replaceAll(sep, "/");
    // A symbolic link is moved, never followed.
    const source = entry.isFile() ? await readFile(sourcePath) : undefined;
    const { path, content } = await planFileMerge(relativePath, source, readTarget);
    const targetPath = join(targetDirectory, path);
    if (!content || content === source) {
      createDirectory(dirname(targetPath));
      await renameWithRetry(sourcePath, targetPath);
      await syncParentDirectory(targetPath);
      await syncAncestorDirectories(targetPath);
    } else {
      await replaceFile(targetPath, content);
    }
  }
  await rm(sourceDirectory, { recursive: true });
  await syncParentDirectory(sourceDirectory);
}
