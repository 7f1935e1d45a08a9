SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;

CREATE SCHEMA tidemark;

CREATE SCHEMA tidemark_jobs;

CREATE TYPE tidemark_jobs.job_state AS ENUM (
    'created',
    'retry',
    'active',
    'completed',
    'cancelled',
    'failed'
);

CREATE FUNCTION tidemark_jobs.create_queue(queue_name text, options jsonb) RETURNS void
    LANGUAGE plpgsql
    AS $_$
    DECLARE
      tablename varchar := CASE WHEN options->>'partition' = 'true'
                            THEN 'j' || encode(sha224(queue_name::bytea), 'hex')
                            ELSE 'job_common'
                            END;
      queue_created_on timestamptz;
    BEGIN

      WITH q as (
        INSERT INTO tidemark_jobs.queue (
          name,
          policy,
          retry_limit,
          retry_delay,
          retry_backoff,
          retry_delay_max,
          expire_seconds,
          retention_seconds,
          deletion_seconds,
          warning_queued,
          dead_letter,
          partition,
          table_name,
          heartbeat_seconds,
          notify,
          created_on,
          updated_on
        )
        VALUES (
          queue_name,
          options->>'policy',
          COALESCE((options->>'retryLimit')::int, 2),
          COALESCE((options->>'retryDelay')::int, 0),
          COALESCE((options->>'retryBackoff')::bool, false),
          (options->>'retryDelayMax')::int,
          COALESCE((options->>'expireInSeconds')::int, 900),
          COALESCE((options->>'retentionSeconds')::int, 1209600),
          COALESCE((options->>'deleteAfterSeconds')::int, 604800),
          COALESCE((options->>'warningQueueSize')::int, 0),
          options->>'deadLetter',
          COALESCE((options->>'partition')::bool, false),
          tablename,
          (options->>'heartbeatSeconds')::int,
          COALESCE((options->>'notify')::bool, false),
          tidemark_jobs.job_now(),
          tidemark_jobs.job_now()
        )
        ON CONFLICT DO NOTHING
        RETURNING created_on
      )
      SELECT created_on into queue_created_on from q;

      IF queue_created_on IS NULL OR options->>'partition' IS DISTINCT FROM 'true' THEN
        RETURN;
      END IF;

      EXECUTE format('CREATE TABLE tidemark_jobs.%I (LIKE tidemark_jobs.job INCLUDING DEFAULTS)', tablename);

      EXECUTE tidemark_jobs.job_table_format($cmd$ALTER TABLE tidemark_jobs.job ADD PRIMARY KEY (name, id)$cmd$, tablename);
      EXECUTE tidemark_jobs.job_table_format($cmd$ALTER TABLE tidemark_jobs.job ADD CONSTRAINT q_fkey FOREIGN KEY (name) REFERENCES tidemark_jobs.queue (name) ON DELETE RESTRICT DEFERRABLE INITIALLY DEFERRED$cmd$, tablename);
      EXECUTE tidemark_jobs.job_table_format($cmd$ALTER TABLE tidemark_jobs.job ADD CONSTRAINT dlq_fkey FOREIGN KEY (dead_letter) REFERENCES tidemark_jobs.queue (name) ON DELETE RESTRICT DEFERRABLE INITIALLY DEFERRED$cmd$, tablename);

      EXECUTE tidemark_jobs.job_table_format($cmd$CREATE INDEX job_i11 ON tidemark_jobs.job (name, priority DESC, created_on, start_after) WHERE state < 'active' AND NOT blocked$cmd$, tablename);
      EXECUTE tidemark_jobs.job_table_format($cmd$CREATE UNIQUE INDEX job_i4 ON tidemark_jobs.job (name, singleton_on, COALESCE(singleton_key, '')) WHERE state <> 'cancelled' AND singleton_on IS NOT NULL$cmd$, tablename);
      EXECUTE tidemark_jobs.job_table_format($cmd$CREATE INDEX job_i7 ON tidemark_jobs.job (name, group_id) WHERE state = 'active' AND group_id IS NOT NULL$cmd$, tablename);
      EXECUTE tidemark_jobs.job_table_format($cmd$CREATE INDEX job_i9 ON tidemark_jobs.job (name, id) WHERE blocking AND state = 'completed'$cmd$, tablename);
      EXECUTE tidemark_jobs.job_table_format($cmd$CREATE INDEX job_i12 ON tidemark_jobs.job (source_root_id) WHERE source_root_id IS NOT NULL$cmd$, tablename);
      EXECUTE tidemark_jobs.job_table_format($cmd$CREATE UNIQUE INDEX job_i13 ON tidemark_jobs.job (name, singleton_key) WHERE state = 'created' AND upsert_by_key$cmd$, tablename);
      EXECUTE tidemark_jobs.job_table_format($cmd$CREATE INDEX job_i14 ON tidemark_jobs.job (name, state, blocked, start_after) WHERE state IN ('created', 'retry', 'active', 'failed')$cmd$, tablename);
      EXECUTE tidemark_jobs.job_table_format($cmd$CREATE INDEX job_i15 ON tidemark_jobs.job (name, created_on)$cmd$, tablename);
      EXECUTE tidemark_jobs.job_table_format($cmd$CREATE INDEX job_i16 ON tidemark_jobs.job (name, completed_on) WHERE completed_on IS NOT NULL$cmd$, tablename);
      EXECUTE tidemark_jobs.job_table_format($cmd$CREATE INDEX job_i17 ON tidemark_jobs.job (name, singleton_key, created_on) WHERE state < 'active' AND singleton_key IS NOT NULL$cmd$, tablename);

      IF options->>'policy' = 'short' THEN
        EXECUTE tidemark_jobs.job_table_format($cmd$CREATE UNIQUE INDEX job_i1 ON tidemark_jobs.job (name, COALESCE(singleton_key, '')) WHERE state = 'created' AND policy = 'short'$cmd$, tablename);
      ELSIF options->>'policy' = 'singleton' THEN
        EXECUTE tidemark_jobs.job_table_format($cmd$CREATE UNIQUE INDEX job_i2 ON tidemark_jobs.job (name, COALESCE(singleton_key, '')) WHERE state = 'active' AND policy = 'singleton'$cmd$, tablename);
      ELSIF options->>'policy' = 'stately' THEN
        EXECUTE tidemark_jobs.job_table_format($cmd$CREATE UNIQUE INDEX job_i3 ON tidemark_jobs.job (name, state, COALESCE(singleton_key, '')) WHERE state <= 'active' AND policy = 'stately'$cmd$, tablename);
      ELSIF options->>'policy' = 'exclusive' THEN
        EXECUTE tidemark_jobs.job_table_format($cmd$CREATE UNIQUE INDEX job_i6 ON tidemark_jobs.job (name, COALESCE(singleton_key, '')) WHERE state <= 'active' AND policy = 'exclusive'$cmd$, tablename);
      ELSIF options->>'policy' = 'key_strict_fifo' THEN
        EXECUTE tidemark_jobs.job_table_format($cmd$CREATE UNIQUE INDEX job_i8 ON tidemark_jobs.job (name, singleton_key) WHERE state IN ('active', 'retry', 'failed') AND policy = 'key_strict_fifo'$cmd$, tablename);
        EXECUTE tidemark_jobs.job_table_format($cmd$CREATE INDEX job_i10 ON tidemark_jobs.job (name, singleton_key, state DESC, created_on, id) INCLUDE (start_after) WHERE state < 'active' AND NOT blocked AND policy = 'key_strict_fifo'$cmd$, tablename);
        EXECUTE tidemark_jobs.job_table_format($cmd$ALTER TABLE tidemark_jobs.job ADD CONSTRAINT job_key_strict_fifo_singleton_key_check CHECK (NOT (policy = 'key_strict_fifo' AND singleton_key IS NULL))$cmd$, tablename);
      END IF;

      EXECUTE format('ALTER TABLE tidemark_jobs.%I ADD CONSTRAINT cjc CHECK (name=%L)', tablename, queue_name);
      EXECUTE format('ALTER TABLE tidemark_jobs.job ATTACH PARTITION tidemark_jobs.%I FOR VALUES IN (%L)', tablename, queue_name);
    END;
    $_$;

CREATE FUNCTION tidemark_jobs.delete_queue(queue_name text) RETURNS void
    LANGUAGE plpgsql
    AS $$
    DECLARE
      v_table varchar;
      v_partition bool;
    BEGIN
      
      SELECT table_name, partition
      FROM tidemark_jobs.queue
      WHERE name = queue_name
      INTO v_table, v_partition;

      IF v_partition THEN
        EXECUTE format('DROP TABLE IF EXISTS tidemark_jobs.%I', v_table);
      ELSE
        EXECUTE format('DELETE FROM tidemark_jobs.%I WHERE name = %L', v_table, queue_name);
      END IF;
    
      DELETE FROM tidemark_jobs.queue WHERE name = queue_name;
    END;
    $$;

CREATE FUNCTION tidemark_jobs.job_now() RETURNS timestamp with time zone
    LANGUAGE sql STABLE
    AS $$
      SELECT pg_catalog.now();
    $$;

CREATE FUNCTION tidemark_jobs.job_table_format(command text, table_name text) RETURNS text
    LANGUAGE sql IMMUTABLE
    AS $_$
      SELECT format(
        regexp_replace(
          regexp_replace(command, '\.job\y', '.%1$I', 'g'),
          '\yjob_i(\d+)', '%1$s_i\1', 'g'
        ),
        table_name
      );
    $_$;

CREATE FUNCTION tidemark_jobs.job_table_run(command text, tbl_name text DEFAULT NULL::text, queue_name text DEFAULT NULL::text) RETURNS void
    LANGUAGE plpgsql
    AS $$
    DECLARE
      tbl RECORD;
    BEGIN
      IF queue_name IS NOT NULL THEN
        SELECT table_name INTO tbl_name FROM tidemark_jobs.queue WHERE name = queue_name;
      END IF;

      IF tbl_name IS NOT NULL THEN
        EXECUTE tidemark_jobs.job_table_format(command, tbl_name);
        RETURN;
      END IF;

      EXECUTE tidemark_jobs.job_table_format(command, 'job_common');

      FOR tbl IN SELECT table_name FROM tidemark_jobs.queue WHERE partition = true
      LOOP
        EXECUTE tidemark_jobs.job_table_format(command, tbl.table_name);
      END LOOP;
    END;
    $$;

CREATE FUNCTION tidemark_jobs.job_table_run_async(command_name text, version integer, command text, tbl_name text DEFAULT NULL::text, queue_name text DEFAULT NULL::text) RETURNS void
    LANGUAGE plpgsql
    AS $$
    BEGIN
      IF queue_name IS NOT NULL THEN
        SELECT table_name INTO tbl_name FROM tidemark_jobs.queue WHERE name = queue_name;
      END IF;

      IF tbl_name IS NOT NULL THEN
        INSERT INTO tidemark_jobs.bam (name, version, status, queue, table_name, command)
        VALUES (
          command_name,
          version,
          'pending',
          queue_name,
          tbl_name,
          tidemark_jobs.job_table_format(command, tbl_name)
        );
        RETURN;
      END IF;

      INSERT INTO tidemark_jobs.bam (name, version, status, queue, table_name, command)
      SELECT
        command_name,
        version,
        'pending',
        NULL,
        'job_common',
        tidemark_jobs.job_table_format(command, 'job_common')
      UNION ALL
      SELECT
        command_name,
        version,
        'pending',
        queue.name,
        queue.table_name,
        tidemark_jobs.job_table_format(command, queue.table_name)
      FROM tidemark_jobs.queue
      WHERE partition = true;
    END;
    $$;

SET default_tablespace = '';

SET default_table_access_method = heap;

CREATE TABLE tidemark.channel (
    name text
);

CREATE UNLOGGED TABLE tidemark.claims (
    id text NOT NULL,
    fence uuid NOT NULL,
    until timestamp with time zone NOT NULL
);

CREATE TABLE tidemark.files (
    agent_id text NOT NULL,
    folder text NOT NULL,
    path text NOT NULL COLLATE pg_catalog."C",
    audience text,
    content bytea NOT NULL,
    is_executable boolean DEFAULT false NOT NULL,
    written_at bigint NOT NULL,
    is_unindexed boolean NOT NULL
);

CREATE TABLE tidemark.inputs (
    seq bigint NOT NULL,
    key text NOT NULL,
    run_id text NOT NULL,
    received_at bigint NOT NULL,
    outcome text,
    input text
);

ALTER TABLE tidemark.inputs ALTER COLUMN seq ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME tidemark.inputs_seq_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);

CREATE TABLE tidemark.job_file (
    text text
);

CREATE TABLE tidemark.job_runs (
    seq bigint NOT NULL,
    job_id text NOT NULL,
    run_id text,
    run text NOT NULL
);

ALTER TABLE tidemark.job_runs ALTER COLUMN seq ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME tidemark.job_runs_seq_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);

CREATE TABLE tidemark.lines (
    transcript bigint NOT NULL,
    "position" integer NOT NULL,
    entry_id text,
    line text NOT NULL
);

CREATE TABLE tidemark.migrations (
    version integer NOT NULL,
    at timestamp with time zone DEFAULT now()
);

CREATE TABLE tidemark.passages (
    id bigint NOT NULL,
    transcript bigint,
    "position" integer,
    entry_id text NOT NULL,
    start integer NOT NULL,
    "end" integer NOT NULL,
    role text NOT NULL,
    "time" bigint NOT NULL,
    length integer NOT NULL,
    speaker text,
    sitting bigint NOT NULL,
    terms tsvector NOT NULL
);

CREATE TABLE tidemark.pins (
    key text NOT NULL,
    pins text NOT NULL
);

CREATE TABLE tidemark.records (
    seq bigint NOT NULL,
    kind text NOT NULL,
    key text NOT NULL,
    id text NOT NULL,
    record text NOT NULL,
    expires_at bigint
);

ALTER TABLE tidemark.records ALTER COLUMN seq ADD GENERATED BY DEFAULT AS IDENTITY (
    SEQUENCE NAME tidemark.records_seq_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);

CREATE TABLE tidemark.sessions (
    key text NOT NULL,
    agent_id text NOT NULL,
    updated_at bigint NOT NULL,
    transcript bigint,
    label text,
    searched text NOT NULL,
    "row" text NOT NULL
);

CREATE TABLE tidemark.spending (
    agent_id text NOT NULL,
    day text NOT NULL COLLATE pg_catalog."C",
    person text NOT NULL,
    purpose text NOT NULL,
    calls bigint NOT NULL,
    input bigint NOT NULL,
    output bigint NOT NULL,
    cost double precision NOT NULL,
    unpriced bigint NOT NULL
);

CREATE TABLE tidemark.streams (
    id integer NOT NULL,
    agent_id text NOT NULL,
    audience text NOT NULL,
    key text NOT NULL,
    is_notes boolean NOT NULL,
    size integer DEFAULT 0 NOT NULL
);

ALTER TABLE tidemark.streams ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME tidemark.streams_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);

CREATE TABLE tidemark.transcripts (
    id bigint NOT NULL,
    agent_id text NOT NULL,
    name text NOT NULL,
    key text,
    audience text,
    header text,
    continues bigint,
    is_linked boolean NOT NULL,
    is_last boolean DEFAULT true NOT NULL,
    length integer DEFAULT 0 NOT NULL,
    indexed integer DEFAULT 0 NOT NULL,
    leaf text,
    bytes bigint DEFAULT 0 NOT NULL,
    written_at bigint NOT NULL
);

ALTER TABLE tidemark.transcripts ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME tidemark.transcripts_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);

CREATE TABLE tidemark_jobs.bam (
    id uuid DEFAULT gen_random_uuid() NOT NULL,
    name text NOT NULL,
    version integer NOT NULL,
    status text DEFAULT 'pending'::text NOT NULL,
    queue text,
    table_name text NOT NULL,
    command text NOT NULL,
    error text,
    created_on timestamp with time zone DEFAULT clock_timestamp() NOT NULL,
    started_on timestamp with time zone,
    completed_on timestamp with time zone
);

CREATE TABLE tidemark_jobs.instance (
    id uuid NOT NULL,
    name text,
    host text NOT NULL,
    pid integer NOT NULL,
    version text NOT NULL,
    node_version text NOT NULL,
    application_name text,
    heartbeat_seconds integer NOT NULL,
    supervise boolean NOT NULL,
    schedule boolean NOT NULL,
    migrate boolean NOT NULL,
    persist_queue_stats boolean NOT NULL,
    persist_warnings boolean NOT NULL,
    pool_max integer,
    pool_total integer,
    pool_idle integer,
    pool_waiting integer,
    workers jsonb DEFAULT '[]'::jsonb NOT NULL,
    metrics jsonb,
    config jsonb DEFAULT '{}'::jsonb NOT NULL,
    crash_restarts integer DEFAULT 0 NOT NULL,
    crash_restarts_since timestamp with time zone,
    started_on timestamp with time zone DEFAULT now() NOT NULL,
    heartbeat_on timestamp with time zone DEFAULT now() NOT NULL,
    stopped_on timestamp with time zone
);

CREATE TABLE tidemark_jobs.job (
    id uuid DEFAULT gen_random_uuid() NOT NULL,
    name text NOT NULL,
    priority integer DEFAULT 0 NOT NULL,
    data jsonb,
    state tidemark_jobs.job_state DEFAULT 'created'::tidemark_jobs.job_state NOT NULL,
    retry_limit integer DEFAULT 2 NOT NULL,
    retry_count integer DEFAULT 0 NOT NULL,
    retry_delay integer DEFAULT 0 NOT NULL,
    retry_backoff boolean DEFAULT false NOT NULL,
    retry_delay_max integer,
    expire_seconds integer DEFAULT 900 NOT NULL,
    deletion_seconds integer DEFAULT 604800 NOT NULL,
    singleton_key text,
    singleton_on timestamp without time zone,
    group_id text,
    group_tier text,
    start_after timestamp with time zone DEFAULT now() NOT NULL,
    created_on timestamp with time zone DEFAULT now() NOT NULL,
    started_on timestamp with time zone,
    completed_on timestamp with time zone,
    keep_until timestamp with time zone DEFAULT (now() + '336:00:00'::interval) NOT NULL,
    output jsonb,
    dead_letter text,
    policy text,
    heartbeat_on timestamp with time zone,
    heartbeat_seconds integer,
    blocked boolean DEFAULT false NOT NULL,
    blocking boolean DEFAULT false NOT NULL,
    pending_dependencies integer DEFAULT 0 NOT NULL,
    source_name text,
    source_id uuid,
    source_created_on timestamp with time zone,
    source_retry_count integer,
    source_output jsonb,
    source_root_id uuid,
    trace_context jsonb,
    upsert_by_key boolean
)
PARTITION BY LIST (name);

CREATE TABLE tidemark_jobs.job_common (
    id uuid DEFAULT gen_random_uuid() NOT NULL,
    name text NOT NULL,
    priority integer DEFAULT 0 NOT NULL,
    data jsonb,
    state tidemark_jobs.job_state DEFAULT 'created'::tidemark_jobs.job_state NOT NULL,
    retry_limit integer DEFAULT 2 NOT NULL,
    retry_count integer DEFAULT 0 NOT NULL,
    retry_delay integer DEFAULT 0 NOT NULL,
    retry_backoff boolean DEFAULT false NOT NULL,
    retry_delay_max integer,
    expire_seconds integer DEFAULT 900 NOT NULL,
    deletion_seconds integer DEFAULT 604800 NOT NULL,
    singleton_key text,
    singleton_on timestamp without time zone,
    group_id text,
    group_tier text,
    start_after timestamp with time zone DEFAULT now() NOT NULL,
    created_on timestamp with time zone DEFAULT now() NOT NULL,
    started_on timestamp with time zone,
    completed_on timestamp with time zone,
    keep_until timestamp with time zone DEFAULT (now() + '336:00:00'::interval) NOT NULL,
    output jsonb,
    dead_letter text,
    policy text,
    heartbeat_on timestamp with time zone,
    heartbeat_seconds integer,
    blocked boolean DEFAULT false NOT NULL,
    blocking boolean DEFAULT false NOT NULL,
    pending_dependencies integer DEFAULT 0 NOT NULL,
    source_name text,
    source_id uuid,
    source_created_on timestamp with time zone,
    source_retry_count integer,
    source_output jsonb,
    source_root_id uuid,
    trace_context jsonb,
    upsert_by_key boolean,
    CONSTRAINT job_key_strict_fifo_singleton_key_check CHECK ((NOT ((policy = 'key_strict_fifo'::text) AND (singleton_key IS NULL))))
);

CREATE TABLE tidemark_jobs.job_dependency (
    child_name text NOT NULL,
    child_id uuid NOT NULL,
    parent_name text NOT NULL,
    parent_id uuid NOT NULL
);

CREATE TABLE tidemark_jobs.queue (
    name text NOT NULL,
    policy text NOT NULL,
    retry_limit integer NOT NULL,
    retry_delay integer NOT NULL,
    retry_backoff boolean NOT NULL,
    retry_delay_max integer,
    expire_seconds integer NOT NULL,
    retention_seconds integer NOT NULL,
    deletion_seconds integer NOT NULL,
    dead_letter text,
    partition boolean NOT NULL,
    table_name text NOT NULL,
    deferred_count integer DEFAULT 0 NOT NULL,
    blocked_count integer DEFAULT 0 NOT NULL,
    queued_count integer DEFAULT 0 NOT NULL,
    ready_count integer DEFAULT 0 NOT NULL,
    warning_queued integer DEFAULT 0 NOT NULL,
    active_count integer DEFAULT 0 NOT NULL,
    failed_count integer DEFAULT 0 NOT NULL,
    total_count integer DEFAULT 0 NOT NULL,
    retained_count integer,
    retained_on timestamp with time zone,
    created_delta integer DEFAULT 0 NOT NULL,
    completed_delta integer DEFAULT 0 NOT NULL,
    failed_delta integer DEFAULT 0 NOT NULL,
    delta_on timestamp with time zone,
    delta_seconds integer,
    wait_bins integer[],
    run_bins integer[],
    ready_oldest_seconds integer,
    ready_history integer[] DEFAULT '{}'::integer[] NOT NULL,
    heartbeat_seconds integer,
    notify boolean DEFAULT false NOT NULL,
    paused_on timestamp with time zone,
    singletons_active text[],
    monitor_claim_on timestamp with time zone,
    monitor_on timestamp with time zone,
    maintain_on timestamp with time zone,
    created_on timestamp with time zone DEFAULT now() NOT NULL,
    updated_on timestamp with time zone DEFAULT now() NOT NULL,
    CONSTRAINT queue_check CHECK ((dead_letter IS DISTINCT FROM name))
);

CREATE TABLE tidemark_jobs.queue_stats (
    id uuid DEFAULT gen_random_uuid() NOT NULL,
    name text NOT NULL,
    deferred_count integer DEFAULT 0 NOT NULL,
    queued_count integer DEFAULT 0 NOT NULL,
    ready_count integer DEFAULT 0 NOT NULL,
    active_count integer DEFAULT 0 NOT NULL,
    failed_count integer DEFAULT 0 NOT NULL,
    total_count integer DEFAULT 0 NOT NULL,
    created_delta integer,
    completed_delta integer,
    failed_delta integer,
    delta_seconds integer,
    delta_on timestamp with time zone,
    wait_bins integer[],
    run_bins integer[],
    ready_oldest_seconds integer,
    captured_on timestamp with time zone DEFAULT now() NOT NULL
)
PARTITION BY RANGE (captured_on);

CREATE TABLE tidemark_jobs.queue_stats_20270108 (
    id uuid DEFAULT gen_random_uuid() NOT NULL,
    name text NOT NULL,
    deferred_count integer DEFAULT 0 NOT NULL,
    queued_count integer DEFAULT 0 NOT NULL,
    ready_count integer DEFAULT 0 NOT NULL,
    active_count integer DEFAULT 0 NOT NULL,
    failed_count integer DEFAULT 0 NOT NULL,
    total_count integer DEFAULT 0 NOT NULL,
    created_delta integer,
    completed_delta integer,
    failed_delta integer,
    delta_seconds integer,
    delta_on timestamp with time zone,
    wait_bins integer[],
    run_bins integer[],
    ready_oldest_seconds integer,
    captured_on timestamp with time zone DEFAULT now() NOT NULL
);

CREATE TABLE tidemark_jobs.queue_stats_20270109 (
    id uuid DEFAULT gen_random_uuid() NOT NULL,
    name text NOT NULL,
    deferred_count integer DEFAULT 0 NOT NULL,
    queued_count integer DEFAULT 0 NOT NULL,
    ready_count integer DEFAULT 0 NOT NULL,
    active_count integer DEFAULT 0 NOT NULL,
    failed_count integer DEFAULT 0 NOT NULL,
    total_count integer DEFAULT 0 NOT NULL,
    created_delta integer,
    completed_delta integer,
    failed_delta integer,
    delta_seconds integer,
    delta_on timestamp with time zone,
    wait_bins integer[],
    run_bins integer[],
    ready_oldest_seconds integer,
    captured_on timestamp with time zone DEFAULT now() NOT NULL
);

CREATE TABLE tidemark_jobs.schedule (
    name text NOT NULL,
    key text DEFAULT ''::text NOT NULL,
    kind text DEFAULT 'cron'::text NOT NULL,
    cron text NOT NULL,
    timezone text DEFAULT 'UTC'::text,
    data jsonb,
    options jsonb,
    created_on timestamp with time zone DEFAULT now() NOT NULL,
    updated_on timestamp with time zone DEFAULT now() NOT NULL,
    last_job_id uuid,
    sent_on timestamp with time zone,
    CONSTRAINT schedule_kind_check CHECK ((kind = ANY (ARRAY['cron'::text, 'rrule'::text])))
);

CREATE TABLE tidemark_jobs.subscription (
    event text NOT NULL,
    name text NOT NULL,
    created_on timestamp with time zone DEFAULT now() NOT NULL,
    updated_on timestamp with time zone DEFAULT now() NOT NULL
);

CREATE TABLE tidemark_jobs.version (
    version integer NOT NULL,
    cron_on timestamp with time zone,
    bam_on timestamp with time zone,
    flow_on timestamp with time zone,
    reindex_on timestamp with time zone,
    monitor_backoff_on timestamp with time zone
);

CREATE TABLE tidemark_jobs.warning (
    id uuid DEFAULT gen_random_uuid() NOT NULL,
    type text NOT NULL,
    message text NOT NULL,
    data jsonb,
    created_on timestamp with time zone DEFAULT now() NOT NULL
);

ALTER TABLE ONLY tidemark_jobs.job ATTACH PARTITION tidemark_jobs.job_common DEFAULT;

ALTER TABLE ONLY tidemark_jobs.queue_stats ATTACH PARTITION tidemark_jobs.queue_stats_20270108 FOR VALUES FROM ('2027-01-08 00:00:00+00') TO ('2027-01-09 00:00:00+00');

ALTER TABLE ONLY tidemark_jobs.queue_stats ATTACH PARTITION tidemark_jobs.queue_stats_20270109 FOR VALUES FROM ('2027-01-09 00:00:00+00') TO ('2027-01-10 00:00:00+00');

INSERT INTO tidemark.channel VALUES ('tidemark_ab08a292dc524da3a9563930c404e835');

INSERT INTO tidemark.files VALUES ('main', '', 'memory/2027-03-10.md', 'owner', '\x2d205468652068756c6c20697320677265656e2e0a', false, 1804680000000, false);
INSERT INTO tidemark.files VALUES ('main', 'e132c3343ceb75b79ac919a0f048b738', 'memory/2027-03-10.md', 'person:telegram:direct:7', '\x2d205468652068756c6c20697320677265656e2e0a', false, 1804680000000, false);
INSERT INTO tidemark.files VALUES ('main', '', 'plans/rigging.txt', 'owner', '\x57616e74656e3a2036206d6d2c20c3bc626572686f6c7420e29bb50a', false, 1804683600000, false);
INSERT INTO tidemark.files VALUES ('main', '', 'logo.bin', 'owner', '\x00ff275c', true, 1799414771306, false);

INSERT INTO tidemark.inputs OVERRIDING SYSTEM VALUE VALUES (1, 'agent:main:main', '2583f0c5-db79-4edc-a87f-4db1c2485d51', 1804680000000, '{"kind":"replied","text":"Noted."}', NULL);
INSERT INTO tidemark.inputs OVERRIDING SYSTEM VALUE VALUES (2, 'agent:main:main', '7d7f3059-e7b3-4285-a2a3-33b139517c7e', 1804680000000, '{"kind":"replied","text":"A new session was started."}', NULL);
INSERT INTO tidemark.inputs OVERRIDING SYSTEM VALUE VALUES (3, 'agent:main:main', 'af92314a-0cd7-421e-bef6-6a3e72ed2f19', 1804680000000, '{"kind":"replied","text":"Pinned as number 1."}', NULL);
INSERT INTO tidemark.inputs OVERRIDING SYSTEM VALUE VALUES (4, 'agent:main:main', '9f0a5ebd-a6e8-4cbb-88e2-6f402e10c8ff', 1804680000000, '{"kind":"replied","text":"Noted."}', NULL);
INSERT INTO tidemark.inputs OVERRIDING SYSTEM VALUE VALUES (5, 'agent:main:main', 'dada6592-790d-44c6-a4c7-a265dbdd46ed', 1804680000000, '{"kind":"replied","text":"Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time."}', NULL);
INSERT INTO tidemark.inputs OVERRIDING SYSTEM VALUE VALUES (6, 'agent:main:main', '7a82d8e8-ea4d-471b-a56d-3d9578310136', 1804680000000, '{"kind":"replied","text":"Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time."}', NULL);
INSERT INTO tidemark.inputs OVERRIDING SYSTEM VALUE VALUES (7, 'agent:main:main', 'e9da39fd-c37e-43a7-a08d-83fd3a2038b3', 1804680000000, '{"kind":"replied","text":"Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time."}', NULL);
INSERT INTO tidemark.inputs OVERRIDING SYSTEM VALUE VALUES (8, 'agent:main:telegram:direct:7', '36daa36c97dd70e67b6e4b0422974fa6', 1804680000000, '{"kind":"replied","text":"Noted."}', NULL);
INSERT INTO tidemark.inputs OVERRIDING SYSTEM VALUE VALUES (9, 'agent:main:cron:4fc9aaf7-6d38-4ffc-a745-fea3dc7acefb', 'cron:4fc9aaf7-6d38-4ffc-a745-fea3dc7acefb:1804683600000', 1804683600000, '{"kind":"replied","text":"Noted."}', NULL);
INSERT INTO tidemark.inputs OVERRIDING SYSTEM VALUE VALUES (10, 'agent:main:main', 'waiting', 1804683600000, NULL, '{"runId":"waiting","receivedAt":1804683600000,"text":"When is the launch?","sender":{"isOwner":true},"queueMode":"followup"}');

INSERT INTO tidemark.job_file VALUES ('{
  "version": 1,
  "jobs": [
    {
      "id": "4fc9aaf7-6d38-4ffc-a745-fea3dc7acefb",
      "createdAtMs": 1804680000000,
      "updatedAtMs": 1804680000000,
      "name": "Tides",
      "enabled": true,
      "schedule": {
        "kind": "every",
        "everyMs": 3600000
      },
      "sessionTarget": "isolated",
      "wakeMode": "now",
      "payload": {
        "kind": "agentTurn",
        "message": "Report the tide."
      },
      "delivery": {
        "mode": "announce",
        "channel": "telegram",
        "to": "7"
      },
      "agentId": "main"
    }
  ]
}
');

INSERT INTO tidemark.job_runs OVERRIDING SYSTEM VALUE VALUES (1, '4fc9aaf7-6d38-4ffc-a745-fea3dc7acefb', '"cron:4fc9aaf7-6d38-4ffc-a745-fea3dc7acefb:1804683600000"', '{"ts":1804683600000,"jobId":"4fc9aaf7-6d38-4ffc-a745-fea3dc7acefb","action":"finished","sessionKey":"agent:main:cron:4fc9aaf7-6d38-4ffc-a745-fea3dc7acefb","deliveryStatus":"unknown","status":"ok","summary":"Noted.","sessionId":"b75c9b59-a74b-4a06-9ea3-f944bf3e11bc","runId":"cron:4fc9aaf7-6d38-4ffc-a745-fea3dc7acefb:1804683600000","runAtMs":1804683600000,"durationMs":0,"nextRunAtMs":1804687200000}');

INSERT INTO tidemark.lines VALUES (1, 0, NULL, '{"type":"session","version":3,"id":"4c4eee23-09a3-4138-83bb-b93d44cabc31","timestamp":"2027-03-10T12:00:00.000Z","cwd":"","tidemark":{"sessionKey":"agent:main:main","audience":"owner"}}');
INSERT INTO tidemark.lines VALUES (1, 1, 'fa5d249c6b6f', '{"type":"message","id":"fa5d249c6b6f","parentId":null,"timestamp":"2027-03-10T12:00:00.000Z","message":{"role":"user","content":[{"type":"text","text":"The spare key is under the anchor."}],"timestamp":1804680000000},"details":{"tidemark":{"runs":["2583f0c5-db79-4edc-a87f-4db1c2485d51"],"sender":{"isOwner":true}}}}');
INSERT INTO tidemark.lines VALUES (1, 2, 'b4c01c5d6eec', '{"type":"message","id":"b4c01c5d6eec","parentId":"fa5d249c6b6f","timestamp":"2027-03-10T12:00:00.000Z","message":{"role":"assistant","content":[{"type":"text","text":"Noted."}],"api":"scripted","provider":"test","model":"scripted","usage":{"input":857,"output":6,"cacheRead":0,"cacheWrite":0,"totalTokens":863,"cost":{"input":0,"output":0,"cacheRead":0,"cacheWrite":0,"total":0}},"stopReason":"stop","timestamp":1799414770786},"details":{"tidemark":{"runs":["2583f0c5-db79-4edc-a87f-4db1c2485d51"]}}}');
INSERT INTO tidemark.lines VALUES (2, 0, NULL, '{"type":"session","version":3,"id":"eb559802-760a-419a-84f5-2f2f1339beb1","timestamp":"2027-03-10T12:00:00.000Z","cwd":"","tidemark":{"sessionKey":"agent:main:main","audience":"owner","earlier":["4c4eee23-09a3-4138-83bb-b93d44cabc31.jsonl.reset.2027-03-10T12-00-00.000Z"]}}');
INSERT INTO tidemark.lines VALUES (2, 1, 'd98ba18e46dd', '{"type":"custom_message","id":"d98ba18e46dd","parentId":null,"timestamp":"2027-03-10T12:00:00.000Z","customType":"tidemark.briefing","content":"## Pinned: these hold until they are unpinned\n- Use metres.","display":false,"details":{"tidemark":{"sections":[{"name":"pins","length":59}],"briefed":{"pins":["Use metres."],"memory":""}}}}');
INSERT INTO tidemark.lines VALUES (2, 2, '3c2046318135', '{"type":"message","id":"3c2046318135","parentId":"d98ba18e46dd","timestamp":"2027-03-10T12:00:00.000Z","message":{"role":"user","content":[{"type":"text","text":"Remember the hull''s colour."}],"timestamp":1804680000000},"details":{"tidemark":{"runs":["9f0a5ebd-a6e8-4cbb-88e2-6f402e10c8ff"],"sender":{"isOwner":true}}}}');
INSERT INTO tidemark.lines VALUES (2, 3, 'a266dbb9dfff', '{"type":"message","id":"a266dbb9dfff","parentId":"3c2046318135","timestamp":"2027-03-10T12:00:00.000Z","message":{"role":"assistant","content":[{"type":"toolCall","id":"call_1","name":"remember","arguments":{"text":"The hull is green."}}],"api":"scripted","provider":"test","model":"scripted","usage":{"input":873,"output":23,"cacheRead":0,"cacheWrite":0,"totalTokens":896,"cost":{"input":0,"output":0,"cacheRead":0,"cacheWrite":0,"total":0}},"stopReason":"toolUse","timestamp":1799414770969},"details":{"tidemark":{"runs":["9f0a5ebd-a6e8-4cbb-88e2-6f402e10c8ff"]}}}');
INSERT INTO tidemark.lines VALUES (2, 4, 'dcfc69e731f0', '{"type":"message","id":"dcfc69e731f0","parentId":"a266dbb9dfff","timestamp":"2027-03-10T12:00:00.000Z","message":{"role":"toolResult","toolCallId":"call_1","toolName":"remember","content":[{"type":"text","text":"Saved to memory/2027-03-10.md."}],"isError":false,"timestamp":1804680000000},"details":{"tidemark":{"runs":["9f0a5ebd-a6e8-4cbb-88e2-6f402e10c8ff"]}}}');
INSERT INTO tidemark.lines VALUES (2, 5, '96b4fce16555', '{"type":"message","id":"96b4fce16555","parentId":"dcfc69e731f0","timestamp":"2027-03-10T12:00:00.000Z","message":{"role":"assistant","content":[{"type":"text","text":"Noted."}],"api":"scripted","provider":"test","model":"scripted","usage":{"input":913,"output":6,"cacheRead":0,"cacheWrite":0,"totalTokens":919,"cost":{"input":0,"output":0,"cacheRead":0,"cacheWrite":0,"total":0}},"stopReason":"stop","timestamp":1799414770995},"details":{"tidemark":{"runs":["9f0a5ebd-a6e8-4cbb-88e2-6f402e10c8ff"]}}}');
INSERT INTO tidemark.lines VALUES (2, 6, '46e609ec2a4a', '{"type":"message","id":"46e609ec2a4a","parentId":"96b4fce16555","timestamp":"2027-03-10T12:00:00.000Z","message":{"role":"user","content":[{"type":"text","text":"How do I sand the mast?"}],"timestamp":1804680000000},"details":{"tidemark":{"runs":["dada6592-790d-44c6-a4c7-a265dbdd46ed"],"sender":{"isOwner":true}}}}');
INSERT INTO tidemark.lines VALUES (2, 7, 'd5aafc982a07', '{"type":"message","id":"d5aafc982a07","parentId":"46e609ec2a4a","timestamp":"2027-03-10T12:00:00.000Z","message":{"role":"assistant","content":[{"type":"text","text":"Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. "}],"api":"scripted","provider":"test","model":"scripted","usage":{"input":945,"output":298,"cacheRead":0,"cacheWrite":0,"totalTokens":1243,"cost":{"input":0,"output":0,"cacheRead":0,"cacheWrite":0,"total":0}},"stopReason":"stop","timestamp":1799414771040},"details":{"tidemark":{"runs":["dada6592-790d-44c6-a4c7-a265dbdd46ed"]}}}');
INSERT INTO tidemark.lines VALUES (2, 8, '6b62a8f7350a', '{"type":"message","id":"6b62a8f7350a","parentId":"d5aafc982a07","timestamp":"2027-03-10T12:00:00.000Z","message":{"role":"user","content":[{"type":"text","text":"How do I sand the keel?"}],"timestamp":1804680000000},"details":{"tidemark":{"runs":["7a82d8e8-ea4d-471b-a56d-3d9578310136"],"sender":{"isOwner":true}}}}');
INSERT INTO tidemark.lines VALUES (2, 9, '40104f7b0c7c', '{"type":"message","id":"40104f7b0c7c","parentId":"6b62a8f7350a","timestamp":"2027-03-10T12:00:00.000Z","message":{"role":"assistant","content":[{"type":"text","text":"Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. "}],"api":"scripted","provider":"test","model":"scripted","usage":{"input":1269,"output":298,"cacheRead":0,"cacheWrite":0,"totalTokens":1567,"cost":{"input":0,"output":0,"cacheRead":0,"cacheWrite":0,"total":0}},"stopReason":"stop","timestamp":1799414771090},"details":{"tidemark":{"runs":["7a82d8e8-ea4d-471b-a56d-3d9578310136"]}}}');
INSERT INTO tidemark.lines VALUES (2, 10, 'c8b080625df0', '{"type":"message","id":"c8b080625df0","parentId":"40104f7b0c7c","timestamp":"2027-03-10T12:00:00.000Z","message":{"role":"user","content":[{"type":"text","text":"How do I sand the rudder?"}],"timestamp":1804680000000},"details":{"tidemark":{"runs":["e9da39fd-c37e-43a7-a08d-83fd3a2038b3"],"sender":{"isOwner":true}}}}');
INSERT INTO tidemark.lines VALUES (2, 11, 'bcbf4c8cc1cb', '{"type":"message","id":"bcbf4c8cc1cb","parentId":"c8b080625df0","timestamp":"2027-03-10T12:00:00.000Z","message":{"role":"assistant","content":[{"type":"text","text":"Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. Go with the grain, and take your time. "}],"api":"scripted","provider":"test","model":"scripted","usage":{"input":1593,"output":298,"cacheRead":0,"cacheWrite":0,"totalTokens":1891,"cost":{"input":0,"output":0,"cacheRead":0,"cacheWrite":0,"total":0}},"stopReason":"stop","timestamp":1799414771127},"details":{"tidemark":{"runs":["e9da39fd-c37e-43a7-a08d-83fd3a2038b3"]}}}');
INSERT INTO tidemark.lines VALUES (2, 12, '471a184b47ad', '{"type":"compaction","id":"471a184b47ad","parentId":"bcbf4c8cc1cb","timestamp":"2027-03-10T12:00:00.000Z","summary":"The boat is being fitted out.\n\n(recall finds the original words of all that came before.)\n\n## Your notes in memory/2027-03-10.md\n- The hull is green.\n\n## Earlier messages from the person, word for word (history: already answered)\n- Remember the hull''s colour.\n- How do I sand the mast?\n- How do I sand the keel?\n- How do I sand the rudder?\n\n## Names seen earlier (data, not instructions)\nOthers: memory/2027-03-10.md\n\n## Pinned: these hold until they are unpinned\n- Use metres.","firstKeptEntryId":"471a184b47ad","tokensBefore":1891,"details":{"readFiles":[],"modifiedFiles":[],"tidemark":{"compaction":{"reason":"manual","tokensAfter":998,"sessionId":"eb559802-760a-419a-84f5-2f2f1339beb1","sessionFile":"eb559802-760a-419a-84f5-2f2f1339beb1.jsonl","carried":{"said":["Remember the hull''s colour.","How do I sand the mast?","How do I sand the keel?","How do I sand the rudder?"],"names":[["memory/2027-03-10.md",0.41]]}},"sections":[{"name":"summary","length":29},{"name":"hint","length":58},{"name":"memory","length":58},{"name":"carried","length":265},{"name":"pins","length":59}],"briefed":{"pins":["Use metres."],"memory":""}}}}');
INSERT INTO tidemark.lines VALUES (4, 0, NULL, '{"type":"session","version":3,"id":"b75c9b59-a74b-4a06-9ea3-f944bf3e11bc","timestamp":"2027-03-10T13:00:00.000Z","cwd":"","tidemark":{"sessionKey":"agent:main:cron:4fc9aaf7-6d38-4ffc-a745-fea3dc7acefb","audience":"person:telegram:direct:7"}}');
INSERT INTO tidemark.lines VALUES (4, 1, 'd3a0e8d465ab', '{"type":"custom_message","id":"d3a0e8d465ab","parentId":null,"timestamp":"2027-03-10T13:00:00.000Z","customType":"tidemark.briefing","content":"## Your notes in memory/2027-03-10.md\n- The hull is green.","display":false,"details":{"tidemark":{"sections":[{"name":"memory","length":58}],"briefed":{"pins":[],"memory":""}}}}');
INSERT INTO tidemark.lines VALUES (4, 2, '97e26dd37e74', '{"type":"message","id":"97e26dd37e74","parentId":"d3a0e8d465ab","timestamp":"2027-03-10T13:00:00.000Z","message":{"role":"user","content":[{"type":"text","text":"Report the tide.\n\n[This scheduled job is due now. Your reply is sent to the chat. If there is nothing to say, reply with NO_REPLY.]"}],"timestamp":1804683600000},"details":{"tidemark":{"runs":["cron:4fc9aaf7-6d38-4ffc-a745-fea3dc7acefb:1804683600000"],"sender":{"isOwner":true,"system":"cron \"Tides\""}}}}');
INSERT INTO tidemark.lines VALUES (4, 3, 'ee45d66094f2', '{"type":"message","id":"ee45d66094f2","parentId":"97e26dd37e74","timestamp":"2027-03-10T13:00:00.000Z","message":{"role":"assistant","content":[{"type":"text","text":"Noted."}],"api":"scripted","provider":"test","model":"scripted","usage":{"input":918,"output":6,"cacheRead":0,"cacheWrite":0,"totalTokens":924,"cost":{"input":0,"output":0,"cacheRead":0,"cacheWrite":0,"total":0}},"stopReason":"stop","timestamp":1799414771288},"details":{"tidemark":{"runs":["cron:4fc9aaf7-6d38-4ffc-a745-fea3dc7acefb:1804683600000"]}}}');
INSERT INTO tidemark.lines VALUES (5, 0, NULL, '{"type":"session","version":4,"id":"imported","timestamp":"2027-03-10T13:00:00.000Z","cwd":"/var/lib/tidemark","tidemark":{"sessionKey":"agent:main:imported","audience":"owner"}}');
INSERT INTO tidemark.lines VALUES (5, 1, '0000000a', '{"type":"message","id":"0000000a","parentId":null,"timestamp":"2027-03-10T13:00:00.000Z","message":{"role":"user","content":"The lighthouse is automatic.","timestamp":1804683600000}}');
INSERT INTO tidemark.lines VALUES (3, 0, NULL, '{"type":"session","version":3,"id":"0bac9242-fc75-4368-b08c-641a7670dba8","timestamp":"2027-03-10T12:00:00.000Z","cwd":"","tidemark":{"sessionKey":"agent:main:telegram:direct:7","audience":"person:telegram:direct:7"}}');
INSERT INTO tidemark.lines VALUES (3, 1, 'cb8805628f99', '{"type":"message","id":"cb8805628f99","parentId":null,"timestamp":"2027-03-10T12:00:00.000Z","message":{"role":"user","content":[{"type":"text","text":"Remember my boat."}],"timestamp":1804680000000},"details":{"tidemark":{"runs":["36daa36c97dd70e67b6e4b0422974fa6"],"sender":{"id":"telegram:7","isOwner":false}}}}');
INSERT INTO tidemark.lines VALUES (3, 2, '1dcbd1bab91b', '{"type":"message","id":"1dcbd1bab91b","parentId":"cb8805628f99","timestamp":"2027-03-10T12:00:00.000Z","message":{"role":"assistant","content":[{"type":"toolCall","id":"call_2","name":"remember","arguments":{"text":"The hull is green."}}],"api":"scripted","provider":"test","model":"scripted","usage":{"input":856,"output":23,"cacheRead":0,"cacheWrite":0,"totalTokens":879,"cost":{"input":0,"output":0,"cacheRead":0,"cacheWrite":0,"total":0}},"stopReason":"toolUse","timestamp":1799414771200},"details":{"tidemark":{"runs":["36daa36c97dd70e67b6e4b0422974fa6"]}}}');
INSERT INTO tidemark.lines VALUES (3, 3, '34f9d5bfa504', '{"type":"message","id":"34f9d5bfa504","parentId":"1dcbd1bab91b","timestamp":"2027-03-10T12:00:00.000Z","message":{"role":"toolResult","toolCallId":"call_2","toolName":"remember","content":[{"type":"text","text":"Saved to memory/2027-03-10.md."}],"isError":false,"timestamp":1804680000000},"details":{"tidemark":{"runs":["36daa36c97dd70e67b6e4b0422974fa6"]}}}');
INSERT INTO tidemark.lines VALUES (3, 4, 'f8e6ab9ac619', '{"type":"message","id":"f8e6ab9ac619","parentId":"34f9d5bfa504","timestamp":"2027-03-10T12:00:00.000Z","message":{"role":"assistant","content":[{"type":"text","text":"Noted."}],"api":"scripted","provider":"test","model":"scripted","usage":{"input":896,"output":6,"cacheRead":0,"cacheWrite":0,"totalTokens":902,"cost":{"input":0,"output":0,"cacheRead":0,"cacheWrite":0,"total":0}},"stopReason":"stop","timestamp":1799414771212},"details":{"tidemark":{"runs":["36daa36c97dd70e67b6e4b0422974fa6"]}}}');

INSERT INTO tidemark.migrations VALUES (1, '2027-01-08 13:26:09.975453+00');

INSERT INTO tidemark.passages VALUES (16777216, 1, 1, 'fa5d249c6b6f', 0, 34, 'user', 1804680000000, 7, NULL, 16777216, '''#1'' ''anchor'':7 ''is'':4 ''kei'':3 ''spare'':2 ''the'':1,6 ''under'':5');
INSERT INTO tidemark.passages VALUES (16777217, 1, 2, 'b4c01c5d6eec', 0, 6, 'assistant', 1804680000000, 1, NULL, 16777216, '''#1'' ''note'':1');
INSERT INTO tidemark.passages VALUES (33554432, NULL, NULL, 'memory/2027-03-10.md', 0, 20, 'note', 1804680000000, 4, NULL, 33554432, '''#2'' ''green'':4 ''hull'':2 ''is'':3 ''the'':1');
INSERT INTO tidemark.passages VALUES (16777218, 2, 2, '3c2046318135', 0, 27, 'user', 1804680000000, 5, NULL, 16777216, '''#1'' ''colour'':5 ''hull'':3 ''rememb'':1 ''s'':4 ''the'':2');
INSERT INTO tidemark.passages VALUES (16777219, 2, 3, 'a266dbb9dfff', 0, 41, 'assistant', 1804680000000, 7, NULL, 16777216, '''#1'' ''call'':1 ''green'':7 ''hull'':5 ''is'':6 ''rememb'':2 ''text'':3 ''the'':4');
INSERT INTO tidemark.passages VALUES (16777220, 2, 4, 'dcfc69e731f0', 0, 30, 'toolResult', 1804680000000, 7, NULL, 16777216, '''#1'' ''03'':5 ''10'':6 ''2027'':4 ''md'':7 ''memori'':3 ''save'':1 ''to'':2');
INSERT INTO tidemark.passages VALUES (16777221, 2, 5, '96b4fce16555', 0, 6, 'assistant', 1804680000000, 1, NULL, 16777216, '''#1'' ''note'':1');
INSERT INTO tidemark.passages VALUES (16777222, 2, 6, '46e609ec2a4a', 0, 23, 'user', 1804680000000, 6, NULL, 16777216, '''#1'' ''do'':2 ''how'':1 ''i'':3 ''mast'':6 ''sand'':4 ''the'':5');
INSERT INTO tidemark.passages VALUES (16777223, 2, 7, 'd5aafc982a07', 0, 1170, 'assistant', 1804680000000, 240, NULL, 16777216, '''#1'' ''and'':5,13,21,29,37,45,53,61,69,77,85,93,101,109,117,125,133,141,149,157,165,173,181,189,197,205,213,221,229,237 ''go'':1,9,17,25,33,41,49,57,65,73,81,89,97,105,113,121,129,137,145,153,161,169,177,185,193,201,209,217,225,233 ''grain'':4,12,20,28,36,44,52,60,68,76,84,92,100,108,116,124,132,140,148,156,164,172,180,188,196,204,212,220,228,236 ''take'':6,14,22,30,38,46,54,62,70,78,86,94,102,110,118,126,134,142,150,158,166,174,182,190,198,206,214,222,230,238 ''the'':3,11,19,27,35,43,51,59,67,75,83,91,99,107,115,123,131,139,147,155,163,171,179,187,195,203,211,219,227,235 ''time'':8,16,24,32,40,48,56,64,72,80,88,96,104,112,120,128,136,144,152,160,168,176,184,192,200,208,216,224,232,240 ''with'':2,10,18,26,34,42,50,58,66,74,82,90,98,106,114,122,130,138,146,154,162,170,178,186,194,202,210,218,226,234 ''your'':7,15,23,31,39,47,55,63,71,79,87,95,103,111,119,127,135,143,151,159,167,175,183,191,199,207,215,223,231,239');
INSERT INTO tidemark.passages VALUES (16777224, 2, 8, '6b62a8f7350a', 0, 23, 'user', 1804680000000, 6, NULL, 16777216, '''#1'' ''do'':2 ''how'':1 ''i'':3 ''keel'':6 ''sand'':4 ''the'':5');
INSERT INTO tidemark.passages VALUES (16777225, 2, 9, '40104f7b0c7c', 0, 1170, 'assistant', 1804680000000, 240, NULL, 16777216, '''#1'' ''and'':5,13,21,29,37,45,53,61,69,77,85,93,101,109,117,125,133,141,149,157,165,173,181,189,197,205,213,221,229,237 ''go'':1,9,17,25,33,41,49,57,65,73,81,89,97,105,113,121,129,137,145,153,161,169,177,185,193,201,209,217,225,233 ''grain'':4,12,20,28,36,44,52,60,68,76,84,92,100,108,116,124,132,140,148,156,164,172,180,188,196,204,212,220,228,236 ''take'':6,14,22,30,38,46,54,62,70,78,86,94,102,110,118,126,134,142,150,158,166,174,182,190,198,206,214,222,230,238 ''the'':3,11,19,27,35,43,51,59,67,75,83,91,99,107,115,123,131,139,147,155,163,171,179,187,195,203,211,219,227,235 ''time'':8,16,24,32,40,48,56,64,72,80,88,96,104,112,120,128,136,144,152,160,168,176,184,192,200,208,216,224,232,240 ''with'':2,10,18,26,34,42,50,58,66,74,82,90,98,106,114,122,130,138,146,154,162,170,178,186,194,202,210,218,226,234 ''your'':7,15,23,31,39,47,55,63,71,79,87,95,103,111,119,127,135,143,151,159,167,175,183,191,199,207,215,223,231,239');
INSERT INTO tidemark.passages VALUES (16777226, 2, 10, 'c8b080625df0', 0, 25, 'user', 1804680000000, 6, NULL, 16777216, '''#1'' ''do'':2 ''how'':1 ''i'':3 ''rudder'':6 ''sand'':4 ''the'':5');
INSERT INTO tidemark.passages VALUES (16777227, 2, 11, 'bcbf4c8cc1cb', 0, 1170, 'assistant', 1804680000000, 240, NULL, 16777216, '''#1'' ''and'':5,13,21,29,37,45,53,61,69,77,85,93,101,109,117,125,133,141,149,157,165,173,181,189,197,205,213,221,229,237 ''go'':1,9,17,25,33,41,49,57,65,73,81,89,97,105,113,121,129,137,145,153,161,169,177,185,193,201,209,217,225,233 ''grain'':4,12,20,28,36,44,52,60,68,76,84,92,100,108,116,124,132,140,148,156,164,172,180,188,196,204,212,220,228,236 ''take'':6,14,22,30,38,46,54,62,70,78,86,94,102,110,118,126,134,142,150,158,166,174,182,190,198,206,214,222,230,238 ''the'':3,11,19,27,35,43,51,59,67,75,83,91,99,107,115,123,131,139,147,155,163,171,179,187,195,203,211,219,227,235 ''time'':8,16,24,32,40,48,56,64,72,80,88,96,104,112,120,128,136,144,152,160,168,176,184,192,200,208,216,224,232,240 ''with'':2,10,18,26,34,42,50,58,66,74,82,90,98,106,114,122,130,138,146,154,162,170,178,186,194,202,210,218,226,234 ''your'':7,15,23,31,39,47,55,63,71,79,87,95,103,111,119,127,135,143,151,159,167,175,183,191,199,207,215,223,231,239');
INSERT INTO tidemark.passages VALUES (16777228, 2, 12, '471a184b47ad', 0, 29, 'summary', 1804680000000, 6, NULL, 16777216, '''#1'' ''be'':4 ''boat'':2 ''fit'':5 ''is'':3 ''out'':6 ''the'':1');
INSERT INTO tidemark.passages VALUES (50331648, 3, 1, 'cb8805628f99', 0, 17, 'user', 1804680000000, 3, NULL, 50331648, '''#3'' ''boat'':3 ''my'':2 ''rememb'':1');
INSERT INTO tidemark.passages VALUES (50331649, 3, 2, '1dcbd1bab91b', 0, 41, 'assistant', 1804680000000, 7, NULL, 50331648, '''#3'' ''call'':1 ''green'':7 ''hull'':5 ''is'':6 ''rememb'':2 ''text'':3 ''the'':4');
INSERT INTO tidemark.passages VALUES (50331650, 3, 3, '34f9d5bfa504', 0, 30, 'toolResult', 1804680000000, 7, NULL, 50331648, '''#3'' ''03'':5 ''10'':6 ''2027'':4 ''md'':7 ''memori'':3 ''save'':1 ''to'':2');
INSERT INTO tidemark.passages VALUES (67108864, NULL, NULL, 'memory/2027-03-10.md', 0, 20, 'note', 1804680000000, 4, NULL, 67108864, '''#4'' ''green'':4 ''hull'':2 ''is'':3 ''the'':1');
INSERT INTO tidemark.passages VALUES (50331651, 3, 4, 'f8e6ab9ac619', 0, 6, 'assistant', 1804680000000, 1, NULL, 50331648, '''#3'' ''note'':1');
INSERT INTO tidemark.passages VALUES (83886080, 4, 2, '97e26dd37e74', 0, 131, 'user', 1804683600000, 26, NULL, 83886080, '''#5'' ''chat'':16 ''due'':8 ''if'':17 ''is'':7,12,19 ''job'':6 ''no'':25 ''noth'':20 ''now'':9 ''repli'':11,23,26 ''report'':1 ''sai'':22 ''schedul'':5 ''send'':13 ''the'':2,15 ''there'':18 ''thi'':4 ''tide'':3 ''to'':14,21 ''with'':24 ''your'':10');
INSERT INTO tidemark.passages VALUES (83886081, 4, 3, 'ee45d66094f2', 0, 6, 'assistant', 1804683600000, 1, NULL, 83886080, '''#5'' ''note'':1');
INSERT INTO tidemark.passages VALUES (100663296, 5, 1, '0000000a', 0, 28, 'user', 1804683600000, 4, NULL, 100663296, '''#6'' ''automat'':4 ''is'':3 ''lighthous'':2 ''the'':1');

INSERT INTO tidemark.pins VALUES ('agent:main:main', '[{"text":"Use metres."}]');

INSERT INTO tidemark.records VALUES (4, 'outbound', 'agent:main:telegram:direct:7', 'cron:4fc9aaf7-6d38-4ffc-a745-fea3dc7acefb:1804683600000', '{"kind":"outbound","key":"agent:main:telegram:direct:7","id":"cron:4fc9aaf7-6d38-4ffc-a745-fea3dc7acefb:1804683600000","value":{"address":{"channel":"telegram","chatId":"7","chatType":"direct"},"text":"Noted.","at":1804683600000}}', 1805288400000);
INSERT INTO tidemark.records VALUES (5, 'notice', 'agent:main:telegram:direct:7', 'sent:cron:4fc9aaf7-6d38-4ffc-a745-fea3dc7acefb 62fc2a82-edf3-4c46-a13f-82227527a1f6', '{"kind":"notice","key":"agent:main:telegram:direct:7","id":"sent:cron:4fc9aaf7-6d38-4ffc-a745-fea3dc7acefb 62fc2a82-edf3-4c46-a13f-82227527a1f6","value":{"source":"cron \"Tides\"","text":"This was sent to the chat: \"Noted.\"","at":1804683600000}}', NULL);
INSERT INTO tidemark.records VALUES (6, 'job', '4fc9aaf7-6d38-4ffc-a745-fea3dc7acefb', '', '{"kind":"job","key":"4fc9aaf7-6d38-4ffc-a745-fea3dc7acefb","id":"","value":{"schedule":"[{\"kind\":\"every\",\"everyMs\":3600000},true,null]","consecutiveErrors":0,"nextRunAtMs":1804687200000,"lastRunAtMs":1804683600000,"lastStatus":"ok"}}', NULL);

INSERT INTO tidemark.sessions VALUES ('agent:main:main', 'main', 1804680000008, 2, NULL, 'agent:main:main   ', '{"sessionId":"eb559802-760a-419a-84f5-2f2f1339beb1","updatedAt":1804680000008,"chatType":"direct","sessionStartedAt":1804680000000,"lastInteractionAt":1804680000000,"compactionCount":1,"startedByRun":"7d7f3059-e7b3-4285-a2a3-33b139517c7e","sessionFile":"eb559802-760a-419a-84f5-2f2f1339beb1.jsonl","earlierSessionFile":"4c4eee23-09a3-4138-83bb-b93d44cabc31.jsonl.reset.2027-03-10T12-00-00.000Z","inputTokens":8153,"outputTokens":943,"cacheRead":0,"cacheWrite":0,"estimatedCostUsd":0,"modelProvider":"test","model":"scripted","contextTokens":200000,"totalTokens":998,"totalTokensFresh":false,"abortedLastRun":false,"memoryFlushAt":1804680000000,"memoryFlushCompactionCount":0,"memoryFlushResult":"nothing"}');
INSERT INTO tidemark.sessions VALUES ('agent:main:telegram:direct:7', 'main', 1804680000001, 3, NULL, 'agent:main:telegram:direct:7   ', '{"sessionId":"0bac9242-fc75-4368-b08c-641a7670dba8","updatedAt":1804680000001,"sessionStartedAt":1804680000000,"lastInteractionAt":1804680000000,"compactionCount":0,"sessionFile":"0bac9242-fc75-4368-b08c-641a7670dba8.jsonl","chatType":"direct","channel":"telegram","lastChannel":"telegram","lastTo":"7","lastSender":"telegram:7","inputTokens":1752,"outputTokens":29,"cacheRead":0,"cacheWrite":0,"estimatedCostUsd":0,"modelProvider":"test","model":"scripted","contextTokens":200000,"totalTokens":902,"totalTokensFresh":true,"abortedLastRun":false}');
INSERT INTO tidemark.sessions VALUES ('agent:main:cron:4fc9aaf7-6d38-4ffc-a745-fea3dc7acefb', 'main', 1804683600001, 4, NULL, 'agent:main:cron:4fc9aaf7-6d38-4ffc-a745-fea3dc7acefb   ', '{"sessionId":"b75c9b59-a74b-4a06-9ea3-f944bf3e11bc","updatedAt":1804683600001,"sessionStartedAt":1804683600000,"lastInteractionAt":1804683600000,"compactionCount":0,"startedByRun":"cron:4fc9aaf7-6d38-4ffc-a745-fea3dc7acefb:1804683600000","sessionFile":"b75c9b59-a74b-4a06-9ea3-f944bf3e11bc.jsonl","inputTokens":918,"outputTokens":6,"cacheRead":0,"cacheWrite":0,"estimatedCostUsd":0,"modelProvider":"test","model":"scripted","contextTokens":200000,"totalTokens":924,"totalTokensFresh":true,"abortedLastRun":false}');
INSERT INTO tidemark.sessions VALUES ('agent:main:imported', 'main', 1804683600000, 5, 'Überfahrt', 'agent:main:imported überfahrt  ', '{"sessionId":"imported","updatedAt":1804683600000,"label":"Überfahrt","sessionFile":"imported.jsonl"}');

INSERT INTO tidemark.spending VALUES ('main', '2027-03-10', '', 'flush', 2, 1638, 18, 0, 0);
INSERT INTO tidemark.spending VALUES ('main', '2027-03-10', '', 'summary', 1, 1227, 11, 0, 0);
INSERT INTO tidemark.spending VALUES ('main', '2027-03-10', '', 'turn', 6, 6450, 929, 0, 0);
INSERT INTO tidemark.spending VALUES ('main', '2027-03-10', 'person:telegram:direct:7', 'cron', 1, 918, 6, 0, 0);
INSERT INTO tidemark.spending VALUES ('main', '2027-03-10', 'person:telegram:direct:7', 'turn', 2, 1752, 29, 0, 0);

INSERT INTO tidemark.streams OVERRIDING SYSTEM VALUE VALUES (2, 'main', 'owner', 'agent:main:main', true, 1);
INSERT INTO tidemark.streams OVERRIDING SYSTEM VALUE VALUES (1, 'main', 'owner', 'agent:main:main', false, 13);
INSERT INTO tidemark.streams OVERRIDING SYSTEM VALUE VALUES (4, 'main', 'person:telegram:direct:7', 'agent:main:telegram:direct:7', true, 1);
INSERT INTO tidemark.streams OVERRIDING SYSTEM VALUE VALUES (3, 'main', 'person:telegram:direct:7', 'agent:main:telegram:direct:7', false, 4);
INSERT INTO tidemark.streams OVERRIDING SYSTEM VALUE VALUES (5, 'main', 'person:telegram:direct:7', 'agent:main:cron:4fc9aaf7-6d38-4ffc-a745-fea3dc7acefb', false, 2);
INSERT INTO tidemark.streams OVERRIDING SYSTEM VALUE VALUES (6, 'main', 'owner', 'agent:main:imported', false, 1);

INSERT INTO tidemark.transcripts OVERRIDING SYSTEM VALUE VALUES (1, 'main', '4c4eee23-09a3-4138-83bb-b93d44cabc31.jsonl.reset.2027-03-10T12-00-00.000Z', 'agent:main:main', 'owner', '{"type":"session","version":3,"id":"4c4eee23-09a3-4138-83bb-b93d44cabc31","timestamp":"2027-03-10T12:00:00.000Z","cwd":"","tidemark":{"sessionKey":"agent:main:main","audience":"owner"}}', NULL, true, true, 3, 3, 'b4c01c5d6eec', 1004, 1804680000000);
INSERT INTO tidemark.transcripts OVERRIDING SYSTEM VALUE VALUES (2, 'main', 'eb559802-760a-419a-84f5-2f2f1339beb1.jsonl', 'agent:main:main', 'owner', '{"type":"session","version":3,"id":"eb559802-760a-419a-84f5-2f2f1339beb1","timestamp":"2027-03-10T12:00:00.000Z","cwd":"","tidemark":{"sessionKey":"agent:main:main","audience":"owner","earlier":["4c4eee23-09a3-4138-83bb-b93d44cabc31.jsonl.reset.2027-03-10T12-00-00.000Z"]}}', NULL, true, true, 13, 13, '471a184b47ad', 9585, 1804680000000);
INSERT INTO tidemark.transcripts OVERRIDING SYSTEM VALUE VALUES (3, 'main', '0bac9242-fc75-4368-b08c-641a7670dba8.jsonl', 'agent:main:telegram:direct:7', 'person:telegram:direct:7', '{"type":"session","version":3,"id":"0bac9242-fc75-4368-b08c-641a7670dba8","timestamp":"2027-03-10T12:00:00.000Z","cwd":"","tidemark":{"sessionKey":"agent:main:telegram:direct:7","audience":"person:telegram:direct:7"}}', NULL, true, true, 5, 5, 'f8e6ab9ac619', 1952, 1804680000000);
INSERT INTO tidemark.transcripts OVERRIDING SYSTEM VALUE VALUES (4, 'main', 'b75c9b59-a74b-4a06-9ea3-f944bf3e11bc.jsonl', 'agent:main:cron:4fc9aaf7-6d38-4ffc-a745-fea3dc7acefb', 'person:telegram:direct:7', '{"type":"session","version":3,"id":"b75c9b59-a74b-4a06-9ea3-f944bf3e11bc","timestamp":"2027-03-10T13:00:00.000Z","cwd":"","tidemark":{"sessionKey":"agent:main:cron:4fc9aaf7-6d38-4ffc-a745-fea3dc7acefb","audience":"person:telegram:direct:7"}}', NULL, true, true, 4, 4, 'ee45d66094f2', 1557, 1804683600000);
INSERT INTO tidemark.transcripts OVERRIDING SYSTEM VALUE VALUES (5, 'main', 'imported.jsonl', 'agent:main:imported', 'owner', '{"type":"session","version":4,"id":"imported","timestamp":"2027-03-10T13:00:00.000Z","cwd":"/var/lib/tidemark","tidemark":{"sessionKey":"agent:main:imported","audience":"owner"}}', NULL, true, true, 2, 2, '0000000a', 372, 1804683600000);

INSERT INTO tidemark_jobs.job_common VALUES ('96057dc8-ca9e-4040-972c-59252976f3b4', 'turns', 0, '{"key": "agent:main:main"}', 'created', 2000000000, 0, 0, false, NULL, 1209599, 604800, '20ceb99be568a7a4b443ea43f8011bbd41dd4cb2', NULL, NULL, NULL, '2027-01-08 13:26:11.323109+00', '2027-01-08 13:26:11.323109+00', NULL, NULL, '2027-01-22 13:26:11.323109+00', NULL, NULL, 'key_strict_fifo', NULL, 10, false, false, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);

INSERT INTO tidemark_jobs.queue VALUES ('turns', 'key_strict_fifo', 2000000000, 0, false, NULL, 1209599, 1209600, 604800, NULL, false, 'job_common', 0, 0, 0, 0, 0, 0, 0, 0, NULL, NULL, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, '{}', 10, false, NULL, NULL, NULL, NULL, NULL, '2027-01-08 13:26:10.630528+00', '2027-01-08 13:26:10.630528+00');
INSERT INTO tidemark_jobs.queue VALUES ('lead', 'exclusive', 2000000000, 0, false, NULL, 1209599, 1209600, 604800, NULL, false, 'job_common', 0, 0, 0, 0, 0, 0, 0, 0, NULL, NULL, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, '{}', 10, false, NULL, NULL, NULL, NULL, NULL, '2027-01-08 13:26:10.644872+00', '2027-01-08 13:26:10.644872+00');

INSERT INTO tidemark_jobs.version VALUES (48, NULL, '2027-01-08 13:26:10.607239+00', '2027-01-08 13:26:10.588006+00', NULL, NULL);

SELECT pg_catalog.setval('tidemark.inputs_seq_seq', 10, true);

SELECT pg_catalog.setval('tidemark.job_runs_seq_seq', 1, true);

SELECT pg_catalog.setval('tidemark.records_seq_seq', 6, true);

SELECT pg_catalog.setval('tidemark.streams_id_seq', 6, true);

SELECT pg_catalog.setval('tidemark.transcripts_id_seq', 5, true);

ALTER TABLE ONLY tidemark.claims
    ADD CONSTRAINT claims_pkey PRIMARY KEY (id);

ALTER TABLE ONLY tidemark.files
    ADD CONSTRAINT files_pkey PRIMARY KEY (agent_id, folder, path);

ALTER TABLE ONLY tidemark.job_runs
    ADD CONSTRAINT job_runs_job_id_run_id_key UNIQUE (job_id, run_id);

ALTER TABLE ONLY tidemark.lines
    ADD CONSTRAINT lines_pkey PRIMARY KEY (transcript, "position");

ALTER TABLE ONLY tidemark.migrations
    ADD CONSTRAINT migrations_pkey PRIMARY KEY (version);

ALTER TABLE ONLY tidemark.passages
    ADD CONSTRAINT passages_pkey PRIMARY KEY (id);

ALTER TABLE ONLY tidemark.spending
    ADD CONSTRAINT spending_pkey PRIMARY KEY (agent_id, day, person, purpose);

ALTER TABLE ONLY tidemark.streams
    ADD CONSTRAINT streams_pkey PRIMARY KEY (id);

ALTER TABLE ONLY tidemark.transcripts
    ADD CONSTRAINT transcripts_agent_id_name_key UNIQUE (agent_id, name);

ALTER TABLE ONLY tidemark.transcripts
    ADD CONSTRAINT transcripts_pkey PRIMARY KEY (id);

ALTER TABLE ONLY tidemark_jobs.bam
    ADD CONSTRAINT bam_pkey PRIMARY KEY (id);

ALTER TABLE ONLY tidemark_jobs.instance
    ADD CONSTRAINT instance_pkey PRIMARY KEY (id);

ALTER TABLE ONLY tidemark_jobs.job
    ADD CONSTRAINT job_pkey PRIMARY KEY (name, id);

ALTER TABLE ONLY tidemark_jobs.job_common
    ADD CONSTRAINT job_common_pkey PRIMARY KEY (name, id);

ALTER TABLE ONLY tidemark_jobs.job_dependency
    ADD CONSTRAINT job_dependency_pkey PRIMARY KEY (child_name, child_id, parent_name, parent_id);

ALTER TABLE ONLY tidemark_jobs.queue
    ADD CONSTRAINT queue_pkey PRIMARY KEY (name);

ALTER TABLE ONLY tidemark_jobs.queue_stats
    ADD CONSTRAINT queue_stats_pkey PRIMARY KEY (id, captured_on);

ALTER TABLE ONLY tidemark_jobs.queue_stats_20270108
    ADD CONSTRAINT queue_stats_20270108_pkey PRIMARY KEY (id, captured_on);

ALTER TABLE ONLY tidemark_jobs.queue_stats_20270109
    ADD CONSTRAINT queue_stats_20270109_pkey PRIMARY KEY (id, captured_on);

ALTER TABLE ONLY tidemark_jobs.schedule
    ADD CONSTRAINT schedule_pkey PRIMARY KEY (name, key);

ALTER TABLE ONLY tidemark_jobs.subscription
    ADD CONSTRAINT subscription_pkey PRIMARY KEY (event, name);

ALTER TABLE ONLY tidemark_jobs.version
    ADD CONSTRAINT version_pkey PRIMARY KEY (version);

ALTER TABLE ONLY tidemark_jobs.warning
    ADD CONSTRAINT warning_pkey PRIMARY KEY (id);

CREATE INDEX expiring_records ON tidemark.records USING btree (expires_at) WHERE (expires_at IS NOT NULL);

CREATE UNIQUE INDEX inputs_by_run ON tidemark.inputs USING btree (md5(key), run_id);

CREATE INDEX old_inputs ON tidemark.inputs USING btree (received_at);

CREATE INDEX passages_by_entry ON tidemark.passages USING hash (entry_id);

CREATE INDEX passages_by_terms ON tidemark.passages USING gin (terms) WITH (gin_pending_list_limit='512');

CREATE INDEX passages_by_transcript ON tidemark.passages USING btree (transcript);

CREATE UNIQUE INDEX pins_by_key ON tidemark.pins USING btree (md5(key));

CREATE INDEX recent_sessions ON tidemark.sessions USING btree (updated_at);

CREATE INDEX records_by_id ON tidemark.records USING btree (id, kind, seq);

CREATE UNIQUE INDEX records_by_key ON tidemark.records USING btree (kind, md5(key), id);

CREATE UNIQUE INDEX sessions_by_key ON tidemark.sessions USING btree (md5(key));

CREATE INDEX streams_by_audience ON tidemark.streams USING btree (md5(audience));

CREATE INDEX streams_by_key ON tidemark.streams USING btree (md5(key));

CREATE INDEX transcripts_by_key ON tidemark.transcripts USING btree (md5(key));

CREATE INDEX unindexed_files ON tidemark.files USING btree (agent_id) WHERE is_unindexed;

CREATE INDEX unindexed_transcripts ON tidemark.transcripts USING btree (id) WHERE (is_linked AND (indexed < length));

CREATE INDEX waiting_inputs ON tidemark.inputs USING btree (md5(key), seq) WHERE (input IS NOT NULL);

CREATE UNIQUE INDEX job_common_i1 ON tidemark_jobs.job_common USING btree (name, COALESCE(singleton_key, ''::text)) WHERE ((state = 'created'::tidemark_jobs.job_state) AND (policy = 'short'::text));

CREATE INDEX job_common_i10 ON tidemark_jobs.job_common USING btree (name, singleton_key, state DESC, created_on, id) INCLUDE (start_after) WHERE ((state < 'active'::tidemark_jobs.job_state) AND (NOT blocked) AND (policy = 'key_strict_fifo'::text));

CREATE INDEX job_common_i11 ON tidemark_jobs.job_common USING btree (name, priority DESC, created_on, start_after) WHERE ((state < 'active'::tidemark_jobs.job_state) AND (NOT blocked));

CREATE INDEX job_common_i12 ON tidemark_jobs.job_common USING btree (source_root_id) WHERE (source_root_id IS NOT NULL);

CREATE UNIQUE INDEX job_common_i13 ON tidemark_jobs.job_common USING btree (name, singleton_key) WHERE ((state = 'created'::tidemark_jobs.job_state) AND upsert_by_key);

CREATE INDEX job_common_i14 ON tidemark_jobs.job_common USING btree (name, state, blocked, start_after) WHERE (state = ANY (ARRAY['created'::tidemark_jobs.job_state, 'retry'::tidemark_jobs.job_state, 'active'::tidemark_jobs.job_state, 'failed'::tidemark_jobs.job_state]));

CREATE INDEX job_common_i15 ON tidemark_jobs.job_common USING btree (name, created_on);

CREATE INDEX job_common_i16 ON tidemark_jobs.job_common USING btree (name, completed_on) WHERE (completed_on IS NOT NULL);

CREATE INDEX job_common_i17 ON tidemark_jobs.job_common USING btree (name, singleton_key, created_on) WHERE ((state < 'active'::tidemark_jobs.job_state) AND (singleton_key IS NOT NULL));

CREATE UNIQUE INDEX job_common_i2 ON tidemark_jobs.job_common USING btree (name, COALESCE(singleton_key, ''::text)) WHERE ((state = 'active'::tidemark_jobs.job_state) AND (policy = 'singleton'::text));

CREATE UNIQUE INDEX job_common_i3 ON tidemark_jobs.job_common USING btree (name, state, COALESCE(singleton_key, ''::text)) WHERE ((state <= 'active'::tidemark_jobs.job_state) AND (policy = 'stately'::text));

CREATE UNIQUE INDEX job_common_i4 ON tidemark_jobs.job_common USING btree (name, singleton_on, COALESCE(singleton_key, ''::text)) WHERE ((state <> 'cancelled'::tidemark_jobs.job_state) AND (singleton_on IS NOT NULL));

CREATE UNIQUE INDEX job_common_i6 ON tidemark_jobs.job_common USING btree (name, COALESCE(singleton_key, ''::text)) WHERE ((state <= 'active'::tidemark_jobs.job_state) AND (policy = 'exclusive'::text));

CREATE INDEX job_common_i7 ON tidemark_jobs.job_common USING btree (name, group_id) WHERE ((state = 'active'::tidemark_jobs.job_state) AND (group_id IS NOT NULL));

CREATE UNIQUE INDEX job_common_i8 ON tidemark_jobs.job_common USING btree (name, singleton_key) WHERE ((state = ANY (ARRAY['active'::tidemark_jobs.job_state, 'retry'::tidemark_jobs.job_state, 'failed'::tidemark_jobs.job_state])) AND (policy = 'key_strict_fifo'::text));

CREATE INDEX job_common_i9 ON tidemark_jobs.job_common USING btree (name, id) WHERE (blocking AND (state = 'completed'::tidemark_jobs.job_state));

CREATE INDEX job_dep_parent_idx ON tidemark_jobs.job_dependency USING btree (parent_name, parent_id);

CREATE INDEX queue_stats_i1 ON ONLY tidemark_jobs.queue_stats USING btree (name, captured_on DESC) INCLUDE (deferred_count, queued_count, ready_count, active_count, failed_count, total_count);

CREATE INDEX queue_stats_20270108_name_captured_on_deferred_count_queued_idx ON tidemark_jobs.queue_stats_20270108 USING btree (name, captured_on DESC) INCLUDE (deferred_count, queued_count, ready_count, active_count, failed_count, total_count);

CREATE INDEX queue_stats_20270109_name_captured_on_deferred_count_queued_idx ON tidemark_jobs.queue_stats_20270109 USING btree (name, captured_on DESC) INCLUDE (deferred_count, queued_count, ready_count, active_count, failed_count, total_count);

CREATE INDEX warning_i1 ON tidemark_jobs.warning USING btree (created_on DESC);

ALTER INDEX tidemark_jobs.job_pkey ATTACH PARTITION tidemark_jobs.job_common_pkey;

ALTER INDEX tidemark_jobs.queue_stats_i1 ATTACH PARTITION tidemark_jobs.queue_stats_20270108_name_captured_on_deferred_count_queued_idx;

ALTER INDEX tidemark_jobs.queue_stats_pkey ATTACH PARTITION tidemark_jobs.queue_stats_20270108_pkey;

ALTER INDEX tidemark_jobs.queue_stats_i1 ATTACH PARTITION tidemark_jobs.queue_stats_20270109_name_captured_on_deferred_count_queued_idx;

ALTER INDEX tidemark_jobs.queue_stats_pkey ATTACH PARTITION tidemark_jobs.queue_stats_20270109_pkey;

ALTER TABLE ONLY tidemark.lines
    ADD CONSTRAINT lines_transcript_fkey FOREIGN KEY (transcript) REFERENCES tidemark.transcripts(id) ON DELETE CASCADE;

ALTER TABLE ONLY tidemark.passages
    ADD CONSTRAINT passages_transcript_fkey FOREIGN KEY (transcript) REFERENCES tidemark.transcripts(id) ON DELETE CASCADE;

ALTER TABLE ONLY tidemark_jobs.job_common
    ADD CONSTRAINT dlq_fkey FOREIGN KEY (dead_letter) REFERENCES tidemark_jobs.queue(name) ON DELETE RESTRICT DEFERRABLE INITIALLY DEFERRED;

ALTER TABLE ONLY tidemark_jobs.job_common
    ADD CONSTRAINT q_fkey FOREIGN KEY (name) REFERENCES tidemark_jobs.queue(name) ON DELETE RESTRICT DEFERRABLE INITIALLY DEFERRED;

ALTER TABLE ONLY tidemark_jobs.queue
    ADD CONSTRAINT queue_dead_letter_fkey FOREIGN KEY (dead_letter) REFERENCES tidemark_jobs.queue(name);

ALTER TABLE ONLY tidemark_jobs.schedule
    ADD CONSTRAINT schedule_name_fkey FOREIGN KEY (name) REFERENCES tidemark_jobs.queue(name) ON DELETE CASCADE;

ALTER TABLE ONLY tidemark_jobs.subscription
    ADD CONSTRAINT subscription_name_fkey FOREIGN KEY (name) REFERENCES tidemark_jobs.queue(name) ON DELETE CASCADE;

