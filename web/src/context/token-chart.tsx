import type { VNode } from "preact";
import type { TokenPoint } from "../../../src/engine/inspection/token-series.ts";
import { sum } from "../../../src/platform/record.ts";
import { formatCount, formatTime, pluralize } from "../format.ts";
import { EmptyState } from "../ui/states.tsx";

export function TokenChart({ points, compactAt = 0 }: { points: TokenPoint[]; compactAt?: number }): VNode {
  const modelCalls = points.filter((point) => point.kind === "call");
  if (modelCalls.length === 0) return <EmptyState title="No model has been called yet" />;
  const peakTokens = modelCalls.reduce((maxTokens, { tokens }) => Math.max(maxTokens, tokens), 0);
  // A threshold far above `peakTokens` would flatten the curve.
  const isThresholdVisible = compactAt > 0 && compactAt < peakTokens * 3;
  const axisMax = Math.max(peakTokens, isThresholdVisible ? compactAt : 0) * 1.15;
  const scaleY = (tokens: number): number => 100 - (100 * tokens) / axisMax;
  const buildStepPath = (field: "tokens" | "cached"): string =>
    modelCalls.map((call, index) => `V${scaleY(call[field]).toFixed(1)}H${index + 1}`).join("");
  let callCount = 0;
  const compactionMarkers = points.flatMap(({ kind }) => {
    if (kind === "call") callCount++;
    return kind === "call" ? [] : [`M${callCount} 0V100`];
  });
  const reportedCalls = modelCalls.filter(({ isEstimate }) => !isEstimate);
  const hitRate =
    reportedCalls.length > 0
      ? `${Math.round((100 * sum(reportedCalls, ({ cached }) => cached)) / sum(reportedCalls, ({ tokens }) => tokens))}%`
      : "not reported";
  return (
    <>
      <div class="chart">
        <svg viewBox={`0 0 ${modelCalls.length} 100`} preserveAspectRatio="none" role="img">
          <title>{`The prompts of ${pluralize(modelCalls.length, "model call")}, the largest with ${peakTokens} tokens`}</title>
          <path class="area" d={`M0 100${buildStepPath("tokens")}V100`} />
          <path class="cached" d={`M0 100${buildStepPath("cached")}V100`} />
          <path class="line" d={`M0 ${scaleY(modelCalls[0]?.tokens ?? 0)}${buildStepPath("tokens")}`} />
          <path class="compaction-marker" d={compactionMarkers.join("")} />
        </svg>
        <span class="level" style={{ top: `${scaleY(isThresholdVisible ? compactAt : peakTokens)}%` }}>
          <span>{isThresholdVisible ? `Compaction at ${formatCount(compactAt)}` : formatCount(peakTokens)}</span>
        </span>
      </div>
      <p class="axis">
        <span>{formatTime(modelCalls[0]?.time ?? 0)}</span>
        <span>{formatTime(modelCalls.at(-1)?.time ?? 0)}</span>
      </p>
      <ul class="legend">
        <li>
          <i class="part-prompt" /> Prompts <b>{modelCalls.length}</b>
        </li>
        <li>
          <i class="part-compaction" /> Compactions <b>{compactionMarkers.length}</b>
        </li>
        <li>
          <i class="part-tail" /> Cache hit rate <b>{hitRate}</b>
        </li>
      </ul>
    </>
  );
}
