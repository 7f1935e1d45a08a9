export type CallPurpose = "turn" | "summary" | "flush" | "cron" | "heartbeat" | "hook";

export interface UsageAmount {
  calls: number;
  inputTokens: number;
  outputTokens: number;
  costUsd: number;
  /** Calls of a model whose price is unknown. `costUsd` excludes them. */
  unpricedCalls: number;
}

/** Model usage and cost per day. Resets and cleanup do not affect it. */
export interface Spending {
  /**
   * Counts `amount` immediately. It is durable with the next write or within a second. `requestedAt` (default: now) is
   * when the work was requested. If `person` has been erased since, the amount is stored without a person.
   */
  add(
    account: { day: string; agentId: string; person?: string; purpose: CallPurpose; requestedAt?: number },
    amount: UsageAmount,
  ): void;
  /** `period` is a day, a month as `YYYY-MM`, or empty for all time. */
  getTotals(query: {
    period: string;
    agentId: string;
    person?: string;
  }): Promise<(UsageAmount & { purpose: CallPurpose })[]>;
}
