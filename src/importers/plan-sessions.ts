import type { Config } from "../config/config.ts";
import { deriveUuid } from "../platform/derive-uuid.ts";
import { resolveAudience } from "../sessions/audience.ts";
import { canonicalizeKey, getMainKey, isSystemKey } from "../sessions/key.ts";
import type { StoredRecord } from "../storage/records.ts";
import { type SessionRow, validateRow } from "../storage/row.ts";
import type { IncomingSession } from "../storage/session-importer.ts";
import { formatNameList } from "./lenient-fields.ts";
import { type TranslatedSession, translateSession } from "./openclaw/translate-session.ts";
import type { ImportChecklist, Source, SourceSession } from "./source.ts";

export interface ImportTarget {
  config: Config;
  /** Maps a source agent id to a configured agent id, or to undefined if none matches. */
  resolveAgentId(agentId: string | undefined): string | undefined;
  /** The target key for a source with one session. */
  key?: string;
  existingKeys: ReadonlySet<string>;
  importRecords: readonly StoredRecord<"seen">[];
  now: number;
}

export interface SessionPlan extends ImportChecklist {
  sessions: IncomingSession[];
  skippedCount: number;
  /** Maps each source key to its target key. */
  keys: Map<string, string>;
}

type MappedSession = TranslatedSession & { session: SourceSession; sourceKey: string };

/** Assigns a target key and row to each session. It writes nothing, so a dry run uses it too. */
export function planSessions(source: Source, target: ImportTarget): SessionPlan {
  const { config, now } = target;
  const { mappedSessions, malformedKeys } = mapSessionKeys(source, target);
  const usedKeys = new Set(target.existingKeys);
  const recordsByMarker = new Map(
    target.importRecords.filter(({ key }) => usedKeys.has(key)).map((record) => [record.id.split("@")[0], record]),
  );
  const sessionsByTranscript = Map.groupBy(
    mappedSessions.filter(({ key }) => !isSystemKey(key)),
    ({ session }) => session.transcripts[0],
  );
  const plan: SessionPlan = { sessions: [], skippedCount: 0, keys: new Map(), toDo: [], leftOut: [] };
  const [changedKeys, renamedKeys, sharedKeys]: [string[], string[], string[]] = [[], [], []];
  for (const { session, sourceKey, fields, isShared, key: preferredKey } of mappedSessions) {
    const { transcripts } = session;
    const deriveMarker = (id: string): string => `import:${deriveUuid([sourceKey, target.key, id])}`;
    const marker = deriveMarker(transcripts[0].header.id);
    const recordId = `${marker}@${fields.updatedAt}`;
    const previousImport = transcripts.map(({ header }) => recordsByMarker.get(deriveMarker(header.id))).find(Boolean);
    if (previousImport) {
      plan.skippedCount++;
      plan.keys.set(sourceKey, previousImport.key);
      if (previousImport.id !== recordId) changedKeys.push(previousImport.key);
      continue;
    }
    const audiences = new Set(sessionsByTranscript.get(transcripts[0])?.map(({ key }) => resolveAudience(config, key)));
    const shouldAssignToOwner = (isShared || audiences.size > 1) && resolveAudience(config, preferredKey) !== "owner";
    let key = shouldAssignToOwner ? `agent:${preferredKey.split(":")[1]}:shared-${marker.slice(-8)}` : preferredKey;
    if (shouldAssignToOwner) sharedKeys.push(`${sourceKey} as ${key}`);
    // A thread key has the audience of its chat, so the session's visibility is unchanged.
    if (usedKeys.has(key)) {
      while (usedKeys.has(key)) key += `:thread:imported-${marker.slice(-8)}`;
      renamedKeys.push(key);
    }
    usedKeys.add(key);
    plan.keys.set(sourceKey, key);
    const row = buildRow(
      key === preferredKey ? fields : { ...fields, caseUnknown: undefined },
      transcripts[0].header.id,
      now,
    );
    const records = [{ kind: "seen", key, id: recordId, value: true } as const];
    plan.sessions.push({ key, audience: resolveAudience(config, key), row, transcripts, records });
  }
  plan.toDo.push(
    ...formatNameList(
      "These sessions were imported under new keys, because their original keys already have a session",
      renamedKeys,
    ),
    ...formatNameList("These sessions were assigned to the owner, because several users shared them", sharedKeys),
  );
  plan.leftOut.push(
    ...formatNameList("Changes to these sessions since their earlier import", changedKeys),
    ...formatNameList("Sessions whose keys are malformed", malformedKeys),
  );
  return plan;
}

function mapSessionKeys(
  source: Source,
  { config, resolveAgentId, key }: ImportTarget,
): { mappedSessions: MappedSession[]; malformedKeys: string[] } {
  const [mappedSessions, malformedKeys]: [MappedSession[], string[]] = [[], []];
  for (const session of source.sessions) {
    const { name, fields } = session;
    const agentId = resolveAgentId(session.agentId);
    if (!agentId) continue;
    const sourceKey = `agent:${session.agentId ?? agentId}:${name}`;
    let targetKey = key;
    try {
      targetKey ??=
        name === source.openclaw?.mainKey
          ? getMainKey(config, agentId)
          : canonicalizeKey(config, `agent:${agentId}:${name}`);
    } catch {
      malformedKeys.push(sourceKey);
      continue;
    }
    mappedSessions.push({
      session,
      sourceKey,
      ...(source.openclaw ? translateSession(config, targetKey, fields) : { key: targetKey, fields }),
    });
  }
  return { mappedSessions, malformedKeys };
}

/** Sets the expiry timestamps to `now`. Otherwise the first message would archive the imported session. */
function buildRow(fields: object, sessionId: string, now: number): SessionRow {
  const timestamps = { sessionStartedAt: now, lastInteractionAt: now };
  const defaults = { sessionId: deriveUuid([sessionId]), updatedAt: now };
  return validateRow({ ...fields, sessionId, ...timestamps }, defaults).row ?? defaults;
}
