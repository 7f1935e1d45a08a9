import type { InboxItem, Input, Outcome, RunCompletion } from "../../input.ts";
import type { AcceptResult } from "../../storage.ts";
import type { Journal } from "./journal.ts";

/** The journal's `inputs` table. Mutating methods must be called inside `journal.write`. */
export class InboxTable {
  readonly #journal: Journal;

  constructor(journal: Journal) {
    this.#journal = journal;
  }

  add(key: string, input: Input, maxPendingInputs: number): AcceptResult {
    const existingRun = this.find(key, input.runId);
    if (existingRun) return { status: "repeat", outcome: existingRun.outcome };
    const pendingCountRow = this.#journal.get<{ count: number }>(
      `SELECT count(*) AS count FROM inputs INDEXED BY waiting_inputs
        WHERE key = ? AND input IS NOT NULL AND outcome IS NULL`,
      key,
    );
    if ((pendingCountRow?.count ?? 0) >= maxPendingInputs) return { status: "full" };
    this.#journal.run(
      "INSERT INTO inputs (key, run_id, received_at, input) VALUES (?, ?, ?, ?)",
      key,
      input.runId,
      input.receivedAt,
      JSON.stringify(input),
    );
    return { status: "accepted" };
  }

  find(key: string, runId: string): { outcome?: Outcome } | undefined {
    const sql = "SELECT outcome FROM inputs WHERE key = ? AND run_id = ?";
    const row = this.#journal.get<{ outcome: string | null }>(sql, key, runId);
    return row && { outcome: this.#parseOutcome(row.outcome) };
  }

  listPending(key: string): InboxItem[] {
    return this.#journal
      .all<{ input: string; outcome: string | null }>(
        "SELECT input, outcome FROM inputs INDEXED BY waiting_inputs WHERE key = ? AND input IS NOT NULL ORDER BY seq",
        key,
      )
      .map(({ input, outcome }) => ({
        input: this.#journal.parseJson<Input>(input),
        outcome: this.#parseOutcome(outcome),
      }));
  }

  listKeys(): string[] {
    const sql =
      "SELECT key FROM inputs INDEXED BY waiting_inputs WHERE input IS NOT NULL GROUP BY key ORDER BY min(seq)";
    return this.#journal.all<{ key: string }>(sql).map(({ key }) => key);
  }

  count(): number {
    const sql = "SELECT count(*) AS count FROM inputs INDEXED BY waiting_inputs WHERE input IS NOT NULL";
    return this.#journal.get<{ count: number }>(sql)?.count ?? 0;
  }

  /** An existing outcome is never overwritten. */
  completeRuns(key: string, completions: readonly RunCompletion[], { keepInput }: { keepInput: boolean }): void {
    const clearInputSql = keepInput ? "" : ", input = NULL";
    const sql = `UPDATE inputs SET outcome = coalesce(outcome, ?)${clearInputSql} WHERE key = ? AND run_id = ?`;
    for (const { runId, outcome } of completions) this.#journal.run(sql, JSON.stringify(outcome), key, runId);
  }

  /** Deletes one batch of completed runs received before `cutoffTime`. Returns whether more may remain. */
  deleteCompletedRuns(cutoffTime: number): boolean {
    const sql = `DELETE FROM inputs WHERE received_at < ?
      AND seq IN (SELECT seq FROM inputs WHERE input IS NULL ORDER BY seq LIMIT 500)`;
    return this.#journal.run(sql, cutoffTime) > 0;
  }

  #parseOutcome(json: string | null): Outcome | undefined {
    return json === null ? undefined : this.#journal.parseJson(json);
  }
}
