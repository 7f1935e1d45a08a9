import { posix } from "node:path";
import type { Audience, Header } from "../../transcript/entry.ts";
import type { SessionMove } from "../relocation.ts";
import type { SessionRow } from "../row.ts";
import type { Pin } from "../storage.ts";
import { isNote } from "./file-names.ts";

/** Whether `source` becomes the current session when it is merged with `target`. */
export function isMoreRecent(source: SessionRow, target: SessionRow): boolean {
  return (source.lastInteractionAt ?? source.updatedAt) > (target.lastInteractionAt ?? target.updatedAt);
}

export function relocateHeader(header: Header, { to, fromAudience, toAudience }: SessionMove): Header {
  const { audience = fromAudience } = header.tidemark ?? {};
  const tidemark = { ...header.tidemark, sessionKey: to, audience: audience === fromAudience ? toAudience : audience };
  return { ...header, tidemark };
}

/** Orders two merged sessions. A session without a transcript never displaces one that has a transcript. */
export function orderMergedSessions<Session extends { row: SessionRow }>(
  source: Session,
  target: Session | undefined,
  hasTranscript: (session: Session) => boolean,
): [current: Session, earlier: Session | undefined] {
  const isTargetCurrent =
    target && hasTranscript(target) && !(hasTranscript(source) && isMoreRecent(source.row, target.row));
  return isTargetCurrent ? [target, source] : [source, target];
}

/** Makes the archive `name` the predecessor of the session that `header` belongs to. */
export function linkEarlierSession(header: Header, name: string, move: SessionMove): Header {
  const { tidemark = { sessionKey: move.to, audience: move.toAudience } } = header;
  return { ...header, tidemark: { ...tidemark, earlier: [name] } };
}

/** A pending memory flush names the audience whose notes it writes. */
export function relocateRecordValue(value: unknown, { fromAudience, toAudience }: SessionMove): unknown {
  const hasAudience = (value as { audience?: Audience }).audience === fromAudience;
  return hasAudience ? { ...(value as object), audience: toAudience } : value;
}

/** Of two pins with the same text, the one in a person's own words is kept. */
export function mergePins(target: readonly Pin[], source: readonly Pin[]): Pin[] {
  return Array.from(
    Map.groupBy([...target, ...source], ({ text }) => text).values(),
    (pins) => pins.find((pin) => !pin.byModel) ?? (pins[0] as Pin),
  );
}

/** Returns the content of the file at `path`, `"directory"`, or undefined if nothing has that path. */
export type ReadTarget = (path: string) => Promise<Buffer | "directory" | undefined>;

const MAX_STEM_CHARACTERS = 50;

/**
 * Where a source file is written in the target audience, and with what content. Notes of the same name are
 * concatenated. Any other name collision gets a numeric suffix, as in `plan-2.txt`. `content` is undefined for a
 * symbolic link, which always gets an unused path.
 */
export async function planFileMerge(
  sourcePath: string,
  content: Buffer | undefined,
  readTarget: ReadTarget,
): Promise<{ path: string; content?: Buffer }> {
  const segments = sourcePath.split("/");
  let path = "";
  for (const [index, segment] of segments.entries()) {
    const isFile = index === segments.length - 1;
    for (let attempt = 1; ; attempt++) {
      const candidate = posix.join(path, attempt === 1 ? segment : addSuffix(segment, attempt));
      const existing = await readTarget(candidate);
      if (isFile && content && Buffer.isBuffer(existing)) {
        if (existing.equals(content)) return { path: candidate, content };
        if (isNote(candidate)) return { path: candidate, content: concatenateNotes(existing, content) };
      } else if (existing === undefined || (!isFile && existing === "directory")) {
        path = candidate;
        break;
      }
    }
  }
  return { path, content };
}

function addSuffix(name: string, attempt: number): string {
  const { name: stem, ext } = posix.parse(name);
  // Keeps the name within the limit of 255 bytes.
  return `${[...stem].slice(0, MAX_STEM_CHARACTERS).join("")}-${attempt}${[...ext].slice(0, 10).join("")}`;
}

/** Returns `target` if it already contains `source`, which is the state that an interrupted merge leaves. */
function concatenateNotes(target: Buffer, source: Buffer): Buffer {
  const newline = Buffer.from("\n");
  const ensureNewline = (text: Buffer): Buffer => (text.at(-1) === newline[0] ? text : Buffer.concat([text, newline]));
  const [first, second] = [ensureNewline(target), ensureNewline(source)];
  const isIncluded = Buffer.concat([newline, first]).includes(Buffer.concat([newline, second]));
  return isIncluded ? target : Buffer.concat([first, second]);
}
