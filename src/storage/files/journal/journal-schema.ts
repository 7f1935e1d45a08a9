/** Migration `n` upgrades the journal from format `n` to `n + 1`. A released migration must never change. */
export const JOURNAL_MIGRATIONS: readonly string[] = [
  `
  -- input is NULL once the run is done. The other columns remain for a week, to deduplicate retries.
  CREATE TABLE inputs (
    seq INTEGER PRIMARY KEY,
    key TEXT NOT NULL,
    run_id TEXT NOT NULL,
    received_at INTEGER NOT NULL,
    outcome TEXT,
    input TEXT,
    UNIQUE (key, run_id)
  );
  CREATE INDEX waiting_inputs ON inputs (key, seq) WHERE input IS NOT NULL;

  -- row is NULL once deleted. While unwritten, written is what sessions.json has instead.
  -- chosen_at maps each preference to the time of the gateway's last change.
  CREATE TABLE rows (
    key TEXT NOT NULL PRIMARY KEY,
    agent_id TEXT NOT NULL,
    updated_at INTEGER NOT NULL,
    row TEXT,
    unwritten INTEGER NOT NULL,
    written TEXT,
    chosen_at TEXT NOT NULL
  );
  CREATE INDEX recent_rows ON rows (updated_at, agent_id) WHERE row IS NOT NULL;
  CREATE INDEX unwritten_rows ON rows (agent_id) WHERE unwritten;

  CREATE TABLE pins (key TEXT NOT NULL PRIMARY KEY, pins TEXT NOT NULL);

  CREATE TABLE records (
    seq INTEGER PRIMARY KEY,
    kind TEXT NOT NULL,
    key TEXT NOT NULL,
    id TEXT NOT NULL,
    value TEXT NOT NULL,
    expires_at INTEGER,
    UNIQUE (kind, key, id)
  );

  CREATE TABLE spending (
    agent_id TEXT NOT NULL,
    day TEXT NOT NULL,
    person TEXT NOT NULL,
    purpose TEXT NOT NULL,
    calls INTEGER NOT NULL,
    input INTEGER NOT NULL,
    output INTEGER NOT NULL,
    cost REAL NOT NULL,
    unpriced INTEGER NOT NULL,
    PRIMARY KEY (agent_id, day, person, purpose)
  ) WITHOUT ROWID;

  -- signature is that of sessions.json as last written or read. row_count avoids a scan for totals.
  CREATE TABLE stores (
    agent_id TEXT NOT NULL PRIMARY KEY,
    signature TEXT,
    row_count INTEGER NOT NULL DEFAULT 0
  )
  `,
  "CREATE INDEX records_by_id ON records (id, kind)",
];
