import { monitorEventLoopDelay } from "node:perf_hooks";

// Preloaded with --import. On SIGUSR2, prints the event loop delay since the previous signal.
const histogram = monitorEventLoopDelay({ resolution: 1 });
histogram.enable();
process.on("SIGUSR2", () => {
  const metrics = { p99: histogram.percentile(99) / 1e6, max: histogram.max / 1e6 };
  console.log(`loop delay ${JSON.stringify(metrics)}`);
  histogram.reset();
});
