import { startPostgres } from "../support/postgres.ts";

/** Starts one server for the test run. The harness then uses it instead of file storage. */
export default async function setup() {
  const postgres = await startPostgres(["fsync=off", "max_connections=200"]);
  process.env.TIDEMARK_TEST_POSTGRES = postgres.url;
  return postgres.remove;
}
