/** An index with a different version is deleted and rebuilt. */
export const INDEX_VERSION = 1;

export const INDEX_SCHEMA = `
  -- version is the row's version when fully indexed. head is the stem of the key's current transcript.
  CREATE TABLE keys (key TEXT NOT NULL PRIMARY KEY, head TEXT NOT NULL, version TEXT);

  -- The messages of one key and audience across all sessions, or an audience's notes under one of its keys.
  CREATE TABLE streams (
    id INTEGER PRIMARY KEY,
    agent_id TEXT NOT NULL,
    audience TEXT NOT NULL,
    key TEXT NOT NULL,
    is_notes INTEGER NOT NULL,
    size INTEGER NOT NULL DEFAULT 0
  );
  CREATE INDEX streams_by_key ON streams (key);
  CREATE INDEX streams_by_audience ON streams (audience);

  -- For a transcript, signature is its size when last read to the end.
  CREATE TABLE files (
    id INTEGER PRIMARY KEY,
    stream INTEGER NOT NULL,
    stem TEXT NOT NULL,
    path TEXT NOT NULL,
    session_id TEXT NOT NULL,
    offset INTEGER NOT NULL DEFAULT 0,
    position INTEGER NOT NULL DEFAULT 0,
    signature TEXT
  );
  CREATE INDEX files_by_stream ON files (stream);
  CREATE INDEX files_by_stem ON files (stem);

  -- The text stays in the transcript, in the line identified by offset and bytes.
  CREATE TABLE passages (
    id INTEGER PRIMARY KEY,
    file INTEGER NOT NULL,
    entry_id TEXT NOT NULL,
    offset INTEGER NOT NULL,
    bytes INTEGER NOT NULL,
    position INTEGER NOT NULL,
    start INTEGER NOT NULL,
    end INTEGER NOT NULL,
    role TEXT NOT NULL,
    time INTEGER NOT NULL,
    length INTEGER NOT NULL,
    speaker TEXT,
    sitting INTEGER NOT NULL
  );
  CREATE INDEX passages_by_entry ON passages (entry_id);

  -- Terms are tokenized beforehand. The ascii tokenizer only splits them at spaces.
  CREATE VIRTUAL TABLE terms USING fts5 (text, tokenize = ascii, content = '', contentless_delete = 1);
`;
