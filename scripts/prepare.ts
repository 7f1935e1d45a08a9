// Builds the package after `npm install` in a checkout, before `npm pack`, and when it is installed from a git URL.
import { execSync } from "node:child_process";
import * as fs from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";

const { npm_config_global: isGlobal, npm_config_global_prefix: prefix, _PACOTE_NO_PREPARE_: isGitClone } = process.env;

const restoredDirectory = isGlobal === "true" && isGitClone && prefix ? restoreInstallDirectory(prefix) : undefined;
if (!fs.existsSync("node_modules/typescript")) runNpm("ci --include=dev --ignore-scripts");
runNpm("run --silent build");
if (restoredDirectory) restoreDependencies(restoredDirectory);

function runNpm(command: string, cwd?: string): void {
  execSync(`npm --global=false --prefix . ${command}`, { cwd, stdio: ["ignore", process.stderr, process.stderr] });
}

/**
 * For `npm install -g <git URL>`, npm 11 also prepares its temporary clone in global mode. That installs no build
 * tools, renames the directory into which the outer npm is unpacking, and replaces it with a symlink to the clone.
 * This reverts the rename, and returns the directory if it did.
 */
function restoreInstallDirectory(globalPrefix: string): string | undefined {
  const modulesDirectory = join(globalPrefix, process.platform === "win32" ? "" : "lib", "node_modules");
  const installDirectory = join(modulesDirectory, "tidemark");
  const backupName = fs.readdirSync(modulesDirectory).find((name) => name.startsWith(".tidemark-"));
  if (!backupName || !fs.existsSync(installDirectory) || fs.realpathSync(installDirectory) !== fs.realpathSync("."))
    return undefined;
  fs.unlinkSync(installDirectory);
  fs.renameSync(join(modulesDirectory, backupName), installDirectory);
  return installDirectory;
}

/**
 * Files that the outer npm unpacked while `installDirectory` was renamed are lost, with only a warning. Without the
 * lockfile the same version ranges resolve to the same tree, so a second install supplies the missing files.
 */
function restoreDependencies(installDirectory: string): void {
  const { dependencies } = JSON.parse(fs.readFileSync("package.json", "utf8"));
  using temporary = fs.mkdtempDisposableSync(join(tmpdir(), "tidemark-"));
  fs.writeFileSync(join(temporary.path, "package.json"), JSON.stringify({ dependencies }));
  runNpm("install --ignore-scripts --no-bin-links", temporary.path);
  fs.rmSync(join(temporary.path, "node_modules", ".package-lock.json"), { force: true });
  fs.cpSync(join(temporary.path, "node_modules"), join(installDirectory, "node_modules"), { recursive: true });
}
