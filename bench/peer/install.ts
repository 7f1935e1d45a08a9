import { execFileSync } from "node:child_process";
import { join } from "node:path";

const REPOSITORY_ROOT = join(import.meta.dirname, "../..");
/** The variables that npm needs to reach its registry. Install scripts inherit no others, and get another HOME. */
const NPM_ENV_PATTERN = /^(PATH|npm_config_.*|.*_proxy|NODE_EXTRA_CA_CERTS)$/i;

/** Installs `packages` without dev dependencies into the empty `directory`, and returns `directory`. */
export function installPackages(directory: string, packages: string[]): string {
  runNpm(directory, ["install", "--prefix", directory, "--omit=dev", "--no-audit", "--no-fund", ...packages]);
  return directory;
}

/** Packs the build that is being measured, and returns the archive's path. */
export function packRepository(directory: string): string {
  return join(directory, runNpm(directory, ["pack", REPOSITORY_ROOT, "--ignore-scripts"]).trim());
}

export function getInstalledSizeMb(directory: string): number {
  return (
    Number.parseInt(execFileSync("du", ["-sk", join(directory, "node_modules/")], { encoding: "utf8" }), 10) / 1024
  );
}

function runNpm(directory: string, args: string[]): string {
  const env = {
    ...Object.fromEntries(Object.entries(process.env).filter(([name]) => NPM_ENV_PATTERN.test(name))),
    HOME: directory,
  };
  return execFileSync("npm", [...args, "--loglevel=error"], { cwd: directory, env, encoding: "utf8" });
}
