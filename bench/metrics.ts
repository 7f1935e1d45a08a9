import { formatTable } from "../src/cli/terminal/table.ts";

export type Metrics = Record<string, number>;

export function computeMedian(values: readonly number[]): number {
  return computePercentile(values, 50);
}

export function computePercentile(values: readonly number[], rank: number): number {
  return values.toSorted((a, b) => a - b)[Math.floor((values.length * rank) / 100)] ?? Number.NaN;
}

export async function measureMs(operation: () => Promise<unknown>): Promise<number> {
  const startedAt = performance.now();
  await operation();
  return performance.now() - startedAt;
}

export async function measureMedianMs(
  iterationCount: number,
  operation: (index: number) => Promise<unknown>,
): Promise<number> {
  return computeMedian(await measureRepeatedly(iterationCount, operation));
}

export async function measureRepeatedly(
  iterationCount: number,
  operation: (index: number) => Promise<unknown>,
): Promise<number[]> {
  const durationsMs: number[] = [];
  for (let index = 0; index < iterationCount; index++) durationsMs.push(await measureMs(() => operation(index)));
  return durationsMs;
}

export function computeMedians(rounds: readonly Metrics[]): Metrics {
  const names = Object.keys(rounds[0] ?? {});
  return Object.fromEntries(
    names.map((name) => [name, computeMedian(rounds.map((round) => round[name] ?? Number.NaN))]),
  );
}

/** Measures two `variants` alternately, so that machine noise affects both, and prints their medians and ratios. */
export async function compareVariants(
  title: string,
  variants: Record<string, () => Promise<Metrics>>,
  maxRatios: Record<string, number>,
  roundCount = 5,
): Promise<void> {
  const runs = Object.values(variants).map((measure) => ({ measure, rounds: [] as Metrics[] }));
  for (let round = 0; round < roundCount; round++) for (const run of runs) run.rounds.push(await run.measure());
  const [baselineMetrics = {}, candidateMetrics = {}] = runs.map(({ rounds }) => computeMedians(rounds));
  const rows = Object.entries(baselineMetrics).map(([name, baseline]) => {
    const candidate = candidateMetrics[name] ?? Number.NaN;
    const maxRatio = maxRatios[name];
    const limitLabel = maxRatio === undefined ? "" : `${maxRatio}${candidate / baseline > maxRatio ? " MISSED" : ""}`;
    return [name, formatMetric(baseline), formatMetric(candidate), (candidate / baseline).toFixed(2), limitLabel];
  });
  console.log(`\n${formatTable([[title, ...Object.keys(variants), "Ratio", "At most"], ...rows])}`);
}

export function printMetrics(title: string, metrics: Metrics): void {
  console.log(
    `\n${formatTable([[title, ""], ...Object.entries(metrics).map(([name, value]) => [name, formatMetric(value)])])}`,
  );
}

/** Prints one column per interface, with an empty cell for each metric that it lacks. */
export function printMetricColumns(title: string, columns: Record<string, Metrics>): void {
  const columnMetrics = Object.values(columns);
  const rows = [...new Set(columnMetrics.flatMap(Object.keys))].map((name) => [
    name,
    ...columnMetrics.map(({ [name]: value }) => (value === undefined ? "" : formatMetric(value))),
  ]);
  console.log(`\n${formatTable([[title, ...Object.keys(columns)], ...rows])}`);
}

export function formatMetric(value: number): string {
  return value.toFixed(value < 10 ? 2 : value < 100 ? 1 : 0);
}
