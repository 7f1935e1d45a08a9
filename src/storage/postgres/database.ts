import pg from "pg";
import type { Config } from "../../config/config.ts";
import { describeError, getErrorCode, TidemarkError } from "../../platform/error.ts";
import { StorageInterruptedError } from "../interrupted-error.ts";
import { createClientClass } from "./connection/client.ts";

/** Runs one statement. */
export type Sql = <Row = never>(text: string, ...values: unknown[]) => Promise<Row[]>;

/** Connection failure, operator intervention, too many connections, rollback, read-only standby or idle timeout. */
const TRANSIENT_SQLSTATE_PATTERN = /^(08|57|53300|40|25006|25P03)/;
const MISSING_PASSWORD_PATTERN = /SASL: [^;]*client password must be [^;]*/;

export class Database {
  /** The database URL without credentials, for messages. */
  readonly location: string;
  readonly schema: string;
  readonly #clientClass: new () => pg.Client;
  readonly #pool: pg.Pool;
  readonly #statementNames = new Map<string, string>();

  constructor({ url = "", schema, connections }: Config["storage"]) {
    const { host, pathname } = URL.parse(url) ?? {};
    this.location = `postgres://${host ?? ""}${pathname ?? ""} (schema ${schema})`;
    this.schema = schema;
    // PgBouncer rejects most startup parameters other than application_name, so `onConnect` sets the rest.
    const settings: pg.ClientConfig = {
      application_name: "tidemark",
      connectionTimeoutMillis: 5000,
      query_timeout: 60_000,
      keepAlive: true,
      types: {
        getTypeParser: (oid, format) =>
          oid === pg.types.builtins.INT8 || oid === pg.types.builtins.NUMERIC
            ? Number
            : pg.types.getTypeParser(oid, format),
      },
    };
    const onConnect = async (client: pg.ClientBase): Promise<void> => {
      // Without the timeout, a process that is paused inside a transaction would hold its locks indefinitely.
      await client.query(`SET search_path = "${schema}"; SET idle_in_transaction_session_timeout = 8000`);
    };
    this.#clientClass = createClientClass(url, settings);
    this.#pool = new pg.Pool({
      Client: this.#clientClass,
      connectionTimeoutMillis: settings.connectionTimeoutMillis,
      max: connections,
      allowExitOnIdle: true,
      onConnect,
    }).on("error", () => {});
  }

  readonly query: Sql = (text, ...values) => this.#runStatement(this.#pool, text, values);

  /** Exposes the pool to pg-boss, with the driver's unwrapped results and errors. */
  readonly pgBossAdapter = {
    executeSql: (text: string, values?: unknown[]): Promise<pg.QueryResult> => this.#pool.query(text, values),
  };

  /** If `isDurable` is false, a server crash can undo the commit, unless a durable commit has followed it. */
  async transaction<T>(callback: (sql: Sql) => Promise<T>, { isDurable = true } = {}): Promise<T> {
    const client = await this.#pool.connect().catch((error: unknown) => Promise.reject(this.toStorageError(error)));
    let isBroken = false;
    try {
      await this.#runStatement(client, isDurable ? "BEGIN" : "BEGIN; SET LOCAL synchronous_commit = off", []);
      const result = await callback((text, ...values) => this.#runStatement(client, text, values));
      await this.#runStatement(client, "COMMIT", []);
      return result;
    } catch (error) {
      isBroken =
        error instanceof StorageInterruptedError ||
        (await client.query("ROLLBACK").then(
          () => false,
          () => true,
        ));
      throw error;
    } finally {
      client.release(isBroken);
    }
  }

  /** Creates an unconnected client outside the pool. */
  createClient(): pg.Client {
    return new this.#clientClass();
  }

  close(): Promise<void> {
    return this.#pool.end();
  }

  toStorageError(cause: unknown): TidemarkError {
    if (cause instanceof TidemarkError) return cause;
    const reason = (describeError(cause) || getErrorCode(cause))?.replace(
      MISSING_PASSWORD_PATTERN,
      "it asks for a password, and storage.url has none",
    );
    return cause instanceof pg.DatabaseError && !TRANSIENT_SQLSTATE_PATTERN.test(cause.code ?? "")
      ? new TidemarkError("storage_failed", `The database ${this.location} rejected the request: ${reason}.`, { cause })
      : new StorageInterruptedError(`Cannot reach the database ${this.location}: ${reason}.`, { cause });
  }

  async #runStatement<Row>(client: pg.Pool | pg.PoolClient, text: string, values: unknown[]): Promise<Row[]> {
    // A named statement is parsed once for each connection.
    if (values.length > 0 && !this.#statementNames.has(text))
      this.#statementNames.set(text, `s${this.#statementNames.size}`);
    try {
      return (await client.query({ name: this.#statementNames.get(text), text, values })).rows;
    } catch (error) {
      throw this.toStorageError(error);
    }
  }
}

/** A text column cannot hold NUL or a lone surrogate. JSON escapes both, which keeps ids exact. */
export function escapeText(id: string): string {
  return JSON.stringify(id).slice(1, -1);
}

export function unescapeText(text: string): string {
  return JSON.parse(`"${text}"`);
}

/** Transposes `rows` into column arrays for `unnest`. */
export function toColumns(rows: readonly (readonly unknown[])[], columnCount: number): unknown[][] {
  return Array.from({ length: columnCount }, (_, column) => rows.map((row) => row[column]));
}
