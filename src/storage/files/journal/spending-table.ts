import type { Spending } from "../../spending.ts";
import type { Journal } from "./journal.ts";

export function createSpendingTable(journal: Journal): Spending {
  return {
    add({ day, agentId, person = "", purpose }, { calls, inputTokens, outputTokens, costUsd, unpricedCalls }) {
      const sql = `INSERT INTO spending VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET
        calls = calls + excluded.calls, input = input + excluded.input, output = output + excluded.output,
        cost = cost + excluded.cost, unpriced = unpriced + excluded.unpriced`;
      const values = [agentId, day, person, purpose, calls, inputTokens, outputTokens, costUsd, unpricedCalls];
      journal.writeDeferred(() => journal.run(sql, ...values));
    },
    async getTotals({ period, agentId, person = null }) {
      await journal.waitForCommit();
      const sql = `SELECT purpose, sum(calls) AS calls, sum(input) AS inputTokens, sum(output) AS outputTokens,
        sum(cost) AS costUsd, sum(unpriced) AS unpricedCalls FROM spending
        WHERE agent_id = ?1 AND day BETWEEN ?2 AND ?2 || '~' AND person = coalesce(?3, person) GROUP BY purpose`;
      return journal.all(sql, agentId, period, person);
    },
  } as Spending;
}
