import { execFile, execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { chmodSync, chownSync, copyFileSync, mkdirSync, mkdtempSync, rmSync, statSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { promisify } from "node:util";
import pg from "pg";
import { afterAll, afterEach, beforeAll, expect, onTestFinished, test, vi } from "vitest";
import { Database } from "../../src/storage/postgres/database.ts";
import { createHarness } from "../support/harness.ts";
import { type Postgres, startPostgres } from "../support/postgres.ts";
import { createMessageSender, findFreePort, getReplyText } from "../support/processes.ts";
import { createTempDirectory } from "../support/scratch.ts";
import { Fleet } from "./fleet.ts";

const PEM_DIRECTORY = mkdtempSync(join(tmpdir(), "tidemark-tls-"));
const USES_TLS_QUERY = "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()";
let server: Postgres;

const getPemPath = (name) => join(PEM_DIRECTORY, name);

function createCertificate(name, commonName, ...options) {
  const request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2".split(" ");
  const output = ["-subj", `/CN=${commonName}`, "-keyout", `${name}.key`, "-out", `${name}.crt`];
  execFileSync("openssl", [...request, ...output, ...options], { cwd: PEM_DIRECTORY, stdio: "pipe" });
}

/** Builds a URL for a role. `$name` in `query` stands for the path of that PEM file. */
function buildUrl(role, host, query, baseUrl = server.url) {
  const parameters = query.replace(/\$([\w.]+)/g, (_, name) => getPemPath(name));
  return `postgres://${role}@${host}:${new URL(baseUrl).port}/postgres${parameters && `?${parameters}`}`;
}

/** Returns how psql, a pooled connection and a dedicated connection each connect to `url`. */
async function probeTransports(url) {
  const formatTransport = (usesTls) => (usesTls ? "tls" : "plaintext");
  const database = new Database({ url, schema: "public", connections: 2 });
  const client = database.createClient();
  const results = await Promise.allSettled([
    promisify(execFile)("psql", ["-XwAtc", USES_TLS_QUERY, url]).then(({ stdout }) =>
      formatTransport(stdout.trim() === "t"),
    ),
    database.query(USES_TLS_QUERY).then(([row]) => formatTransport(row.ssl)),
    client.connect().then(async () => formatTransport((await client.query(USES_TLS_QUERY)).rows[0].ssl)),
  ]);
  await Promise.all([client.end(), database.close()]);
  return results.map((result) => result.value ?? "refused");
}

beforeAll(async () => {
  for (const name of ["root", "other"]) createCertificate(name, name);
  const signedByRoot = ["-CA", "root.crt", "-CAkey", "root.key", "-addext", "basicConstraints=CA:FALSE"];
  createCertificate("server", "127.0.0.1", ...signedByRoot);
  createCertificate("client", "certified", ...signedByRoot);
  server = await startPostgres(["fsync=off"]);
  const admin = new pg.Client(server.url);
  await admin.connect();
  const dataDirectory = (await admin.query("SHOW data_directory")).rows[0].data_directory;
  const { uid, gid } = statSync(dataDirectory);
  for (const name of ["server.crt", "server.key", "root.crt"]) {
    copyFileSync(getPemPath(name), join(dataDirectory, name));
    chownSync(join(dataDirectory, name), uid, gid);
  }
  for (const role of ["tls", "plain", "certified"]) await admin.query(`CREATE ROLE ${role} LOGIN SUPERUSER`);
  await admin.query("CREATE ROLE pooled LOGIN SUPERUSER PASSWORD 'secret'");
  const rules = [
    "host all tidemark samehost trust",
    "host all pooled samehost scram-sha-256",
    "hostssl all tls samehost trust",
    "hostnossl all plain samehost trust",
    "hostssl all certified samehost cert",
  ];
  writeFileSync(join(dataDirectory, "pg_hba.conf"), `${rules.join("\n")}\n`);
  for (const setting of ["ssl = on", "ssl_ca_file = 'root.crt'"]) await admin.query(`ALTER SYSTEM SET ${setting}`);
  await admin.end();
  await server.stop();
  await server.start();
}, 60_000);
afterEach(() => vi.unstubAllEnvs());
afterAll(async () => {
  await server.remove();
  rmSync(PEM_DIRECTORY, { recursive: true });
});

// The server's certificate names 127.0.0.1 and not localhost. The role `tidemark` may connect with or without TLS.
test.each([
  ["tidemark", "127.0.0.1", "", "tls"],
  ["tls", "127.0.0.1", "", "tls"],
  ["plain", "127.0.0.1", "", "plaintext"],
  ["tidemark", "127.0.0.1", "sslmode=disable", "plaintext"],
  ["tls", "127.0.0.1", "sslmode=disable", "refused"],
  ["tidemark", "127.0.0.1", "sslmode=allow", "plaintext"],
  ["tls", "127.0.0.1", "sslmode=allow", "tls"],
  ["plain", "127.0.0.1", "sslmode=prefer", "plaintext"],
  ["tidemark", "127.0.0.1", "sslmode=prefer&sslrootcert=$other.crt", "plaintext"],
  ["tidemark", "localhost", "sslmode=require", "tls"],
  ["tidemark", "localhost", "ssl=true", "tls"],
  ["plain", "127.0.0.1", "sslmode=require", "refused"],
  ["tidemark", "localhost", "sslmode=require&sslrootcert=$root.crt", "tls"],
  ["tidemark", "127.0.0.1", "sslmode=require&sslrootcert=$other.crt", "refused"],
  ["tidemark", "127.0.0.1", "sslmode=verify-ca", "refused"],
  ["tidemark", "localhost", "sslmode=verify-ca&sslrootcert=$root.crt", "tls"],
  ["tidemark", "127.0.0.1", "sslmode=verify-ca&sslrootcert=$other.crt", "refused"],
  ["tidemark", "127.0.0.1", "sslmode=verify-full", "refused"],
  ["tidemark", "127.0.0.1", "sslrootcert=$root.crt&application_name=a%20b&sslmode=verify-full", "tls"],
  ["tidemark", "localhost", "sslmode=verify-full&sslrootcert=$root.crt", "refused"],
  ["tidemark", "127.0.0.1", "sslmode=requir", "refused"],
  ["certified", "127.0.0.1", "sslcert=$client.crt&sslkey=$client.key", "tls"],
  ["certified", "127.0.0.1", "", "refused"],
])("role %s on %s with '%s' is %s, as with psql", async (role, host, query, expected) => {
  expect(await probeTransports(buildUrl(role, host, query))).toEqual([expected, expected, expected]);
});

test.each([
  ["", "plaintext"],
  ["sslmode=allow", "plaintext"],
  ["sslmode=require", "refused"],
])("a server without TLS with '%s' is %s, as with psql", async (query, expected) => {
  const url = buildUrl("tidemark", "127.0.0.1", query, process.env.TIDEMARK_TEST_POSTGRES);
  expect(await probeTransports(url)).toEqual([expected, expected, expected]);
});

test.each([
  [{ PGSSLMODE: "disable" }, "", "plaintext"],
  [{ PGSSLMODE: "disable" }, "sslmode=require", "tls"],
  [{ PGSSLMODE: "require" }, "", "tls"],
  [{ PGSSLMODE: "verify-full" }, "", "refused"],
  [{ PGSSLMODE: "verify-full", PGSSLROOTCERT: getPemPath("root.crt") }, "", "tls"],
])("the environment %j with '%s' is %s, as with psql", async (environment, query, expected) => {
  for (const [name, value] of Object.entries(environment)) vi.stubEnv(name, value);
  expect(await probeTransports(buildUrl("tidemark", "127.0.0.1", query))).toEqual([expected, expected, expected]);
});

test("~/.postgresql/root.crt is the default root certificate", async () => {
  const homeDirectory = createTempDirectory();
  mkdirSync(join(homeDirectory, ".postgresql"));
  copyFileSync(getPemPath("root.crt"), join(homeDirectory, ".postgresql/root.crt"));
  vi.stubEnv("HOME", homeDirectory);
  const url = buildUrl("tidemark", "127.0.0.1", "sslmode=verify-ca");
  expect(await probeTransports(url)).toEqual(["tls", "tls", "tls"]);
});

test.each([
  ["tidemark", "sslmode=requir", 'sslmode "requir" is not one of'],
  ["tidemark", "sslmode=verify-ca", "requires a root certificate"],
  ["tidemark", "sslmode=require&sslrootcert=$missing.crt", "missing.crt"],
  ["tidemark", "sslmode=require&sslrootcert=system", "requires sslmode=verify-full"],
  ["tidemark", "sslrootcert=system", "certificate"],
  ["pooled:wrong", "", "password authentication failed"],
])("role %s with '%s' fails to start and names the cause", async (role, query, cause) => {
  await expect(createHarness({ config: { storage: { url: buildUrl(role, "127.0.0.1", query) } } })).rejects.toThrow(
    cause,
  );
});

/** Starts two gateways, and checks that the job queue and LISTEN work between them. */
async function expectWorkingCluster(url, schema) {
  const fleet = new Fleet({ agents: { defaults: { model: "offline" } }, storage: { url, schema } });
  onTestFinished(() => fleet.close());
  const [first, second] = [await fleet.start(), await fleet.start()];
  const replies = await Promise.all(
    Array.from({ length: 24 }, (_, index) =>
      createMessageSender((index % 2 ? first : second).client)(`s${index}`, "hi"),
    ),
  );
  for (const reply of replies) expect(getReplyText(reply)).toContain("offline model");
}

test("gateways run on a server that accepts only TLS", async () => {
  await expectWorkingCluster(buildUrl("tls", "localhost", "sslmode=require"), "encrypted");
});

test("gateways run behind PgBouncer with its default settings", async () => {
  const [directory, port] = [createTempDirectory(), await findFreePort()];
  chmodSync(directory, 0o755);
  const settings = [
    "[databases]",
    `postgres = host=127.0.0.1 port=${new URL(server.url).port}`,
    "[pgbouncer]",
    "listen_addr = 127.0.0.1",
    `listen_port = ${port}`,
    "unix_socket_dir =",
    `auth_file = ${join(directory, "users.txt")}`,
  ];
  writeFileSync(join(directory, "pgbouncer.ini"), `${settings.join("\n")}\n`);
  writeFileSync(join(directory, "users.txt"), '"pooled" "secret"\n');
  // PgBouncer does not run as root.
  const userArguments = process.getuid?.() === 0 ? ["-u", "postgres"] : [];
  const pgbouncer = spawn("pgbouncer", [...userArguments, join(directory, "pgbouncer.ini")], {
    env: { PATH: `${process.env.PATH}:/usr/sbin` },
    stdio: "ignore",
  });
  await once(pgbouncer, "spawn");
  onTestFinished(() => void pgbouncer.kill("SIGKILL"));
  const url = `postgres://pooled:secret@127.0.0.1:${port}/postgres`;
  const database = new Database({ url, schema: "public", connections: 2 });
  const settingRows = await vi.waitFor(() => database.query("SHOW idle_in_transaction_session_timeout"), 10_000);
  await database.close();
  expect(settingRows).toEqual([{ idle_in_transaction_session_timeout: "8s" }]);
  await expectWorkingCluster(url, "pooled");
});
