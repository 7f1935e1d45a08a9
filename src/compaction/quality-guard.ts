import { type CompactionSettings, isSafeguard } from "../config/compaction-schema.ts";
import type { SummarySpec } from "./summary-prompt.ts";

/**
 * Retries a summary that lacks headings up to `maxRetries` times and returns the best attempt, so that a flawed summary
 * cannot block the session. Identifiers are not checked, since they are preserved separately.
 */
export async function withQualityGuard(
  settings: CompactionSettings,
  spec: SummarySpec,
  writeSummary: (spec: SummarySpec) => Promise<string>,
): Promise<string> {
  const { enabled = isSafeguard(settings), maxRetries } = settings.qualityGuard;
  const findMissingHeadings = (summary: string): string[] =>
    spec.headings.filter((heading) => !summary.toLowerCase().includes(heading.toLowerCase()));
  let bestSummary = await writeSummary(spec);
  for (let retry = 0; enabled && retry < maxRetries && findMissingHeadings(bestSummary).length > 0; retry++) {
    const feedback = `An earlier attempt lacked these headings: ${findMissingHeadings(bestSummary).join(", ")}. Include each of them.`;
    const candidate = await writeSummary({ ...spec, instructions: [...spec.instructions, feedback] }).catch(
      () => bestSummary,
    );
    if (findMissingHeadings(candidate).length <= findMissingHeadings(bestSummary).length) bestSummary = candidate;
  }
  return bestSummary;
}
