import { splitIntoBatches } from "../../platform/iteration.ts";
import { parseAgentId } from "../key.ts";
import type { IncomingSession, SessionImporter } from "../session-importer.ts";
import { buildTranscriptName, isNote } from "../shared/file-names.ts";
import { importTranscripts } from "../shared/import-transcripts.ts";
import { copyLines } from "./copy-lines.ts";
import type { Database, Sql } from "./database.ts";
import { changeRecords } from "./records.ts";
import { readRow, saveRow } from "./rows.ts";
import { addTranscript, formatFileName } from "./transcripts.ts";

const SESSIONS_PER_TRANSACTION = 100;

export function createImporter(database: Database): SessionImporter {
  return {
    async addSessions(sessions, onStored) {
      let storedCount = 0;
      for (const batch of splitIntoBatches(sessions, SESSIONS_PER_TRANSACTION)) {
        await database.transaction(async (sql) => {
          for (const session of batch) if (!(await readRow(sql, session.key))) await addSession(sql, session);
        });
        storedCount += batch.length;
        onStored(storedCount);
      }
    },

    async readFile(agentId, path) {
      const query = "SELECT content FROM files WHERE agent_id = $1 AND folder = '' AND path = $2";
      return (await database.query<{ content: Buffer }>(query, agentId, path))[0]?.content;
    },

    addFile: (agentId, path, file) =>
      addFile(database.query, { agentId, directoryName: "", audience: "owner", path, writtenAt: Date.now(), ...file }),
  };
}

export async function addFile(
  sql: Sql,
  file: {
    agentId: string;
    directoryName: string;
    audience?: string;
    path: string;
    bytes: Buffer;
    isExecutable: boolean;
    writtenAt: number;
  },
): Promise<void> {
  const { agentId, directoryName, path, audience, bytes, isExecutable, writtenAt } = file;
  await sql(
    "INSERT INTO files VALUES ($1, $2, $3, $4, $5, $6, $7, $8) ON CONFLICT DO NOTHING",
    ...[agentId, directoryName, path, audience, bytes, isExecutable, Math.round(writtenAt), isNote(path)],
  );
}

async function addSession(sql: Sql, session: IncomingSession): Promise<void> {
  const { key } = session;
  let currentId: number | undefined;
  const row = await importTranscripts(session, async ({ header, fileId, archive, readContent }) => {
    const name = {
      stem: buildTranscriptName(key, fileId),
      archive_reason: archive?.reason,
      archived_at: archive?.time,
    };
    const [isLinked, now] = [archive?.reason !== "deleted", archive?.time ?? session.row.updatedAt];
    const transcript = await addTranscript(sql, { agentId: parseAgentId(key), name, key, header, isLinked, now });
    await copyLines(sql, transcript, readContent(), now);
    currentId = transcript.id;
    return formatFileName(transcript);
  });
  await saveRow(sql, key, row, currentId);
  await changeRecords(sql, { put: session.records });
}
