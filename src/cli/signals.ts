/** A terminal sends Ctrl-C to this process and to npm, which forwards it. The duplicate must not be counted. */
const SIGNAL_DEBOUNCE_MS = 300;

/** Calls `callback` for each SIGINT or SIGTERM, with the number of signals received so far. */
export function onStopSignal(callback: (signalCount: number, signal: "SIGINT" | "SIGTERM") => void): void {
  let signalCount = 0;
  let lastSignalTime = Number.NEGATIVE_INFINITY;
  for (const signal of ["SIGINT", "SIGTERM"] as const) {
    process.on(signal, () => {
      if (performance.now() - lastSignalTime < SIGNAL_DEBOUNCE_MS) return;
      lastSignalTime = performance.now();
      callback(++signalCount, signal);
    });
  }
}
