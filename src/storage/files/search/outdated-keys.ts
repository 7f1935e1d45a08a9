import type { SessionRow } from "../../row.ts";
import type { RowTable } from "../journal/row-table.ts";
import type { IndexFile } from "./index-file.ts";

const KEY_BATCH_SIZE = 200;
const SELECT_VERSIONS_SQL = "SELECT key, version FROM keys WHERE key > ? AND key <= ?";

/** Yields batches of the agent's keys that are unindexed, indexed at another version, or indexed without a row. */
export function* findOutdatedKeys(
  agentId: string,
  rows: RowTable,
  index: IndexFile,
  computeRowVersion: (row: SessionRow) => string,
): Generator<string[]> {
  // A semicolon sorts just after a colon, and so after every key of the agent.
  const endKey = `agent:${agentId};`;
  for (let afterKey = `agent:${agentId}:`; afterKey < endKey;) {
    const records = rows.listRecords(agentId, afterKey, KEY_BATCH_SIZE);
    const lastKey = records[KEY_BATCH_SIZE - 1]?.key ?? endKey;
    const indexedVersions = new Map(
      index
        .all<{ key: string; version: string }>(SELECT_VERSIONS_SQL, afterKey, lastKey)
        .map(({ key, version }) => [key, version]),
    );
    const changedKeys: string[] = [];
    for (const { key, row } of records) {
      if ((row ? computeRowVersion(JSON.parse(row)) : undefined) !== indexedVersions.get(key)) changedKeys.push(key);
      indexedVersions.delete(key);
    }
    yield [...changedKeys, ...indexedVersions.keys()];
    afterKey = lastKey;
  }
}
