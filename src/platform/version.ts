import { createRequire } from "node:module";

interface Manifest {
  version: string;
  engines: { node: string };
}

export const manifest: Manifest = createRequire(import.meta.url)("../../package.json");

/** Returns an error message if the running Node does not satisfy `engines.node`, which npm only warns about. */
export function checkNodeVersion(): string | undefined {
  const minVersion = manifest.engines.node.replace(">=", "");
  if (process.versions.node.localeCompare(minVersion, "en", { numeric: true }) >= 0) return undefined;
  return `Tidemark requires Node ${minVersion} or later, but is running on Node ${process.versions.node}.`;
}
