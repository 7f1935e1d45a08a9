import { channel } from "node:diagnostics_channel";
import type { Agent } from "../config/config.ts";
import { type Clock, formatLocalDate } from "../platform/clock.ts";
import { TidemarkError } from "../platform/error.ts";
import type { Log } from "../platform/log.ts";
import { sum } from "../platform/record.ts";
import type { CallPurpose, UsageAmount } from "../storage/spending.ts";
import type { Storage } from "../storage/storage.ts";
import type { Audience } from "../transcript/entry.ts";
import { getPromptTokens, type Usage } from "../transcript/message.ts";
import type { Model } from "./model.ts";

export interface Payer {
  agent: Agent;
  /** The audience of the person's direct chat. Unset for the owner, and for a group's background work. */
  person?: Audience;
  /** When the work was requested. Storage omits a `person` who has been erased since. */
  requestedAt?: number;
}

export interface SpendingCap {
  /** Such as `agent's daily`. */
  name: string;
  isPersonal: boolean;
  limitUsd: number;
  spentUsd: number;
}

export const SPENDING_WARNING_RATIO = 0.8;

/** The diagnostics channel on which a `ModelCall` is published for each recorded call. */
export const MODEL_CALL_CHANNEL = "tidemark.model.call";
export type ModelCall = UsageAmount & { agentId: string; purpose: CallPurpose };
const modelCallChannel = channel(MODEL_CALL_CHANNEL);

/** Reads the caps of `payer`. `assertWithinCaps` throws if one is reached, and `recordUsage` stores an attempt. */
export async function startUsageTracking(
  dependencies: UsageDependencies & { log: Log },
  { payer, model, purpose }: { payer: Payer; model: Model; purpose: CallPurpose },
  onWarning?: (text: string, cap: SpendingCap) => void,
): Promise<{ assertWithinCaps(): void; recordUsage(usage: Usage): void }> {
  const caps = await getSpendingCaps(dependencies, payer);
  const assertWithinCaps = (): void => {
    const reachedCap = caps.find(({ spentUsd, limitUsd }) => spentUsd >= limitUsd);
    if (reachedCap)
      throw new TidemarkError("unavailable", `${formatCapUsage(reachedCap)} No model is called until it starts again.`);
  };
  const agentId = payer.agent.id;
  const recordUsage = (usage: Usage): void => {
    const costUsd = usage.cost.total;
    const amount: UsageAmount = {
      calls: 1,
      inputTokens: getPromptTokens(usage),
      outputTokens: usage.output,
      costUsd,
      unpricedCalls: Number(Boolean(model.isUnpriced)),
    };
    dependencies.storage.spending.add(
      {
        day: getLocalDate(dependencies, payer.agent),
        agentId,
        person: payer.person,
        purpose,
        requestedAt: payer.requestedAt,
      },
      amount,
    );
    modelCallChannel.publish({ agentId, purpose, ...amount } satisfies ModelCall);
    for (const cap of caps) {
      const wasBelowThreshold = cap.spentUsd < cap.limitUsd * SPENDING_WARNING_RATIO;
      cap.spentUsd += costUsd;
      if (!wasBelowThreshold || cap.spentUsd < cap.limitUsd * SPENDING_WARNING_RATIO) continue;
      dependencies.log.warn({ agentId }, formatCapUsage(cap));
      onWarning?.(formatCapUsage(cap), cap);
    }
  };
  return { assertWithinCaps, recordUsage };
}

export interface UsageDependencies {
  storage: Pick<Storage, "spending">;
  clock: Clock;
}

export async function getSpendingCaps(
  dependencies: UsageDependencies,
  { agent, person }: Payer,
): Promise<SpendingCap[]> {
  const caps: SpendingCap[] = [];
  for (const [scopeName, limits, cappedPerson] of [
    ["agent's", agent.spending],
    ["person's", person && agent.spending.perPerson, person],
  ] as const) {
    for (const [name, limitUsd, datePrefixLength] of [
      ["daily", limits?.dailyUsd, 10],
      ["monthly", limits?.monthlyUsd, 7],
    ] as const) {
      if (limitUsd === undefined) continue;
      const { costUsd: spentUsd } = await getUsageTotals(
        dependencies,
        { agent, person: cappedPerson },
        datePrefixLength,
      );
      caps.push({ name: `${scopeName} ${name}`, isPersonal: cappedPerson !== undefined, limitUsd, spentUsd });
    }
  }
  return caps;
}

export function formatCapUsage({ name, spentUsd, limitUsd }: SpendingCap): string {
  return `${Math.floor((100 * spentUsd) / limitUsd)}% of the ${name} spending cap of $${limitUsd} is used.`;
}

export type UsageTotals = UsageAmount & { byPurpose: (UsageAmount & { purpose: CallPurpose })[] };

export async function getUsageReport(
  dependencies: UsageDependencies,
  payer: Payer,
): Promise<Record<"today" | "month" | "total", UsageTotals>> {
  return {
    today: await getUsageTotals(dependencies, payer, 10),
    month: await getUsageTotals(dependencies, payer, 7),
    total: await getUsageTotals(dependencies, payer, 0),
  };
}

/** The period is the first `datePrefixLength` characters of the local date: 10 is a day, 7 a month, 0 all time. */
async function getUsageTotals(
  dependencies: UsageDependencies,
  { agent, person }: Payer,
  datePrefixLength: number,
): Promise<UsageTotals> {
  const period = getLocalDate(dependencies, agent).slice(0, datePrefixLength);
  const byPurpose = await dependencies.storage.spending.getTotals({ period, agentId: agent.id, person });
  const sumField = (field: keyof UsageAmount): number => sum(byPurpose, (amount) => amount[field]);
  return {
    ...{ calls: sumField("calls"), inputTokens: sumField("inputTokens"), outputTokens: sumField("outputTokens") },
    ...{ costUsd: sumField("costUsd"), unpricedCalls: sumField("unpricedCalls"), byPurpose },
  };
}

function getLocalDate({ clock }: UsageDependencies, agent: Agent): string {
  return formatLocalDate(clock.now(), agent.userTimezone);
}
