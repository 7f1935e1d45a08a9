import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { DatabaseSync } from "node:sqlite";
import { expect, test } from "vitest";
import { createTempDirectory } from "../../../../test/support/scratch.ts";
import { toStorageError } from "../disk.ts";

function getFailureMessage(path, sql) {
  try {
    using database = new DatabaseSync(path);
    database.exec(sql);
  } catch (error) {
    return toStorageError("write", error).message;
  }
}

test.each([
  ["PRAGMA max_page_count = 1; CREATE TABLE t (a)", "Free some disk space"],
  ["PRAGMA query_only = ON; CREATE TABLE t (a)", "Check the permissions"],
  ["SELECT '{' ->> 'a'", "If journal.sqlite is damaged"],
])("the error of %s has the hint %s", (sql, hint) => {
  expect(getFailureMessage(join(createTempDirectory(), "database"), sql)).toContain(hint);
});

test("a corrupt database and a locked database have their own hints", () => {
  const path = join(createTempDirectory(), "database");
  writeFileSync(`${path}.corrupt`, "x".repeat(10_000));
  expect(getFailureMessage(`${path}.corrupt`, "VACUUM")).toContain("If journal.sqlite is damaged");
  using lockHolder = new DatabaseSync(path);
  lockHolder.exec("BEGIN EXCLUSIVE");
  expect(getFailureMessage(path, "BEGIN EXCLUSIVE")).toContain("has locked the database");
});

test("words in an error message do not select a hint", () => {
  expect(getFailureMessage(":memory:", "SELECT * FROM readonly")).toBe("Cannot write: no such table: readonly.");
});
