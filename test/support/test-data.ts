import { join } from "node:path";

const dataDirectory = process.env.TIDEMARK_TEST_DATA;

export const isDataMissing = !dataDirectory;

/** The suffix for the title of a test that reads external data. */
export const DATA_TITLE_SUFFIX = isDataMissing ? " (skipped: TIDEMARK_TEST_DATA is not set)" : "";

export function getDataPath(name: string): string {
  return join(dataDirectory ?? "", name);
}
