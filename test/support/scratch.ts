import { mkdirSync, mkdtempSync, readdirSync, readFileSync, realpathSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { onTestFinished } from "vitest";

/** Creates a directory with `files`, which is removed after the test. */
export function createTempDirectory(files: Record<string, string | Buffer> = {}): string {
  const directory = realpathSync(mkdtempSync(join(tmpdir(), "tidemark-")));
  onTestFinished(() => rmSync(directory, { recursive: true, force: true }));
  writeFiles(directory, files);
  return directory;
}

export function writeFiles(directory: string, files: Record<string, string | Buffer>): void {
  for (const [name, content] of Object.entries(files)) {
    mkdirSync(dirname(join(directory, name)), { recursive: true });
    writeFileSync(join(directory, name), content);
  }
}

/** Returns the names of the files under `directory` whose bytes contain `text`. */
export function findFilesContaining(directory: string, text: string): string[] {
  return readdirSync(directory, { recursive: true, withFileTypes: true })
    .filter((item) => item.isFile() && readFileSync(join(item.parentPath, item.name)).includes(text))
    .map((item) => item.name);
}
