// Fails if a file in src/ imports from a higher layer, or one storage back end imports the other. Type imports count.
// Biome's noImportCycles rule checks for cycles.
import { globSync, readFileSync } from "node:fs";
import { posix, sep } from "node:path";

/** The directories of src/, highest layer first. A file may import from its own layer and from lower ones. */
const LAYERS = [
  ["cli", "gateway", "channels", "library", "testing"],
  ["engine"],
  ["schedule", "maintenance", "importers", "commands"],
  ["turn"],
  ["compaction", "memory", "recall", "tools"],
  ["queue"],
  ["sessions", "context"],
  ["models", "cluster"],
  ["storage"],
  ["transcript", "config", "platform"],
];
const RELATIVE_IMPORT_PATTERN = /\b(?:from |import |import\(\s*)"(\.\.?\/[^"]+)"/g;

function getLayerIndex(path: string): number {
  return LAYERS.findIndex((directories) => directories.some((directory) => path.startsWith(`src/${directory}/`)));
}

function getBackEnd(path: string): string | undefined {
  return /^src\/storage\/(files|postgres)\//.exec(path)?.[1];
}

function* findViolations(file: string): Generator<string> {
  if (getLayerIndex(file) < 0) yield `${file} is in no layer: add its directory to LAYERS in scripts/check-imports.ts.`;
  for (const [, specifier = ""] of readFileSync(file, "utf8").matchAll(RELATIVE_IMPORT_PATTERN)) {
    const target = posix.join(posix.dirname(file), specifier);
    if (getLayerIndex(target) < getLayerIndex(file))
      yield `${file} imports ${target}, which is not in the same or a lower layer.`;
    if (getBackEnd(file) && getBackEnd(target) && getBackEnd(file) !== getBackEnd(target))
      yield `${file} imports ${target}, which belongs to the other storage back end.`;
  }
}

for (const file of globSync("src/**/*.ts", { exclude: ["**/*.test.ts"] })) {
  for (const violation of findViolations(file.replaceAll(sep, "/"))) {
    console.error(violation);
    process.exitCode = 1;
  }
}
