import { formatAmount } from "../models/format-amount.ts";
import { formatCapUsage, getSpendingCaps, getUsageReport } from "../models/usage-tracking.ts";
import { isPrivateAudience } from "../sessions/audience.ts";
import { resolvePayer } from "../sessions/payer.ts";
import type { Command } from "./command.ts";

export const usageCommand: Command = {
  names: ["usage"],
  summary: "Show what has been spent, over all sessions",
  permission: "anyone",
  isImmediate: true,
  async run({ services, key }) {
    const session = await services.sessionLoader.readSnapshot(key);
    if (!isPrivateAudience(session.audience)) return "Ask for that in a direct chat.";
    const payer = resolvePayer(services.config, session);
    const { today, month, total } = await getUsageReport(services, payer);
    const caps = (await getSpendingCaps(services, payer)).filter(({ isPersonal }) => isPersonal || !payer.person);
    return [
      `Today: ${formatAmount(today)}`,
      `This month: ${formatAmount(month)}`,
      ...month.byPurpose.map((amount) => `- ${amount.purpose}: ${formatAmount(amount)}`),
      `In all: ${formatAmount(total)}`,
      ...caps.map(formatCapUsage),
    ].join("\n");
  },
};
