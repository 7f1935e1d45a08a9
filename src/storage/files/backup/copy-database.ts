import { chmodSync, constants, copyFileSync, lstatSync } from "node:fs";
import { TidemarkError } from "../../../platform/error.ts";
import { getFileSignature } from "../../shared/file-signature.ts";
import { FILE_MODE, statIfExists } from "../disk.ts";

const MAX_ATTEMPTS = 3;

/** Copies a SQLite file and its WAL without opening a connection, which would modify the source directory. */
export function copyDatabase(sourcePath: string, targetPath: string): void {
  const readSignature = (): string =>
    getFileSignature(statIfExists(sourcePath)) + getFileSignature(statIfExists(`${sourcePath}-wal`));
  for (let attempt = 0; attempt < MAX_ATTEMPTS; attempt++) {
    const initialSignature = readSignature();
    for (const suffix of ["", "-wal"]) {
      if (!lstatSync(sourcePath + suffix, { throwIfNoEntry: false })?.isFile()) continue;
      copyFileSync(sourcePath + suffix, targetPath + suffix, constants.COPYFILE_FICLONE);
      chmodSync(targetPath + suffix, FILE_MODE);
    }
    if (readSignature() === initialSignature) return;
  }
  throw new TidemarkError(
    "unavailable",
    `${sourcePath} keeps changing. Stop the program that writes it, and try again.`,
  );
}
