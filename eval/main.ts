import { parseArgs } from "node:util";
import { startPostgres } from "../test/support/postgres.ts";
import { isDataMissing } from "../test/support/test-data.ts";
import { evaluatePreservation } from "./preservation.ts";
import { evaluateRecall } from "./recall.ts";
import { evaluateTokenEstimates } from "./token-counts.ts";

const EVALUATIONS = { carried: evaluatePreservation, tokens: evaluateTokenEstimates, recall: evaluateRecall };

if (isDataMissing) {
  console.log("Skipped: TIDEMARK_TEST_DATA is not set. docs/performance.md says which data it needs.");
} else {
  const { values, positionals: selectedNames } = parseArgs({
    options: { postgres: { type: "boolean" } },
    allowPositionals: true,
  });
  const postgres = values.postgres ? await startPostgres(["fsync=off"]) : undefined;
  if (postgres) process.env.TIDEMARK_TEST_POSTGRES = postgres.url;
  try {
    for (const [name, runEvaluation] of Object.entries(EVALUATIONS)) {
      if (selectedNames.length > 0 && !selectedNames.includes(name)) continue;
      await runEvaluation();
      console.log();
    }
  } finally {
    await postgres?.remove();
  }
}
