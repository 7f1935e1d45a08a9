import { execFile } from "node:child_process";
import { hash } from "node:crypto";
import { chmodSync, existsSync, mkdtempSync, readdirSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { promisify } from "node:util";
import { findFreePort } from "./processes.ts";

const DEBIAN_POSTGRES_DIRECTORY = "/usr/lib/postgresql";

export interface Postgres {
  url: string;
  start(): Promise<void>;
  /** `immediate` simulates a crash. */
  stop(mode?: "fast" | "immediate"): Promise<void>;
  remove(): Promise<void>;
}

/** Starts a server on loopback, with the programs in POSTGRES_BIN, in Debian's directory or on the PATH. */
export async function startPostgres(settings: string[] = []): Promise<Postgres> {
  const directory = mkdtempSync(join(tmpdir(), "tidemark-postgres-"));
  chmodSync(directory, 0o777);
  const [dataDirectory, port] = [join(directory, "data"), await findFreePort()];
  const options = ["listen_addresses=127.0.0.1", `port=${port}`, "unix_socket_directories=", ...settings];
  const runPgCtl = (...args: string[]): Promise<void> =>
    runPostgresProgram("pg_ctl", "-D", dataDirectory, "-w", ...args);
  const postgres: Postgres = {
    url: `postgres://tidemark@127.0.0.1:${port}/postgres`,
    start: () =>
      runPgCtl("-l", join(directory, "log"), "-o", options.map((option) => `-c ${option}`).join(" "), "start"),
    stop: (mode = "fast") => runPgCtl("-m", mode, "stop"),
    async remove() {
      if (existsSync(join(dataDirectory, "postmaster.pid"))) await postgres.stop("immediate");
      rmSync(directory, { recursive: true });
    },
  };
  await runPostgresProgram(
    "initdb",
    "-D",
    dataDirectory,
    "-U",
    "tidemark",
    "-A",
    "trust",
    "-E",
    "UTF8",
    "--no-locale",
    "--no-sync",
  );
  await postgres.start();
  return postgres;
}

/** The `storage` config with one schema per state directory, or no config if the suite has no server. */
export function createStorageConfig(directory: string, url = process.env.TIDEMARK_TEST_POSTGRES): { storage?: object } {
  return url ? { storage: { url, schema: `s${hash("sha1", directory).slice(0, 16)}` } } : {};
}

async function runPostgresProgram(name: string, ...args: string[]): Promise<void> {
  const latestVersion = existsSync(DEBIAN_POSTGRES_DIRECTORY)
    ? Math.max(...readdirSync(DEBIAN_POSTGRES_DIRECTORY).map(Number))
    : undefined;
  const program = join(
    process.env.POSTGRES_BIN ?? (latestVersion ? `${DEBIAN_POSTGRES_DIRECTORY}/${latestVersion}/bin` : ""),
    name,
  );
  // Postgres refuses to run as root.
  const [command = "", ...rest] = process.getuid?.() === 0 ? ["runuser", "-u", "postgres", "--", program] : [program];
  await promisify(execFile)(command, [...rest, ...args], { cwd: tmpdir() });
}
