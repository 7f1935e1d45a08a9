import { existsSync, writeFileSync } from "node:fs";
import { DatabaseSync, type SQLInputValue, type StatementResultingChanges, type StatementSync } from "node:sqlite";
import { FILE_MODE } from "../disk.ts";

/** Creates the file with `FILE_MODE`: SQLite's default is world-readable, and its sidecar files inherit the mode. */
export function openDatabase(path: string, busyTimeoutMs = 0): DatabaseSync {
  if (!existsSync(path)) writeFileSync(path, "", { flag: "a", mode: FILE_MODE });
  return new DatabaseSync(path, { timeout: busyTimeoutMs });
}

/** A connection that prepares each statement once. */
export class SqliteConnection {
  database: DatabaseSync;
  readonly #statements = new Map<string, StatementSync>();

  constructor(database: DatabaseSync) {
    this.database = database;
  }

  get<Row>(sql: string, ...values: SQLInputValue[]): Row | undefined {
    return this.execute("get", sql, values) as Row | undefined;
  }

  all<Row>(sql: string, ...values: SQLInputValue[]): Row[] {
    return this.execute("all", sql, values) as Row[];
  }

  /** Returns the number of rows changed. */
  run(sql: string, ...values: SQLInputValue[]): number {
    return Number((this.execute("run", sql, values) as StatementResultingChanges).changes);
  }

  protected reconnect(database: DatabaseSync): void {
    this.database = database;
    this.#statements.clear();
  }

  truncateWal(): void {
    if (this.get<{ busy: number }>("PRAGMA wal_checkpoint(TRUNCATE)")?.busy)
      throw new Error("the WAL checkpoint is blocked by a reader in another process");
  }

  protected execute(method: "get" | "all" | "run", sql: string, values: SQLInputValue[]): unknown {
    const statement = this.#statements.getOrInsertComputed(sql, () => this.database.prepare(sql));
    // `run` always returns the connection's last inserted row id, and throws if that exceeds 2^53 unless it is read as
    // a BigInt. FTS5 inserts such ids into its own tables.
    statement.setReadBigInts(method === "run");
    return statement[method](...values);
  }
}

/** Joins `baseCondition` with each of `optionalConditions` whose bound value is defined. */
export function buildWhereClause(
  baseCondition: string,
  optionalConditions: Record<string, SQLInputValue | undefined>,
): { where: string; values: SQLInputValue[] } {
  const conditions = Object.entries(optionalConditions).filter(
    (condition): condition is [string, SQLInputValue] => condition[1] !== undefined,
  );
  return {
    where: [baseCondition, ...conditions.map(([condition]) => condition)].join(" AND "),
    values: conditions.map(([, value]) => value),
  };
}
