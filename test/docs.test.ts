import { existsSync, readdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import JSON5 from "json5";
import { expect, test } from "vitest";
import { REFERENCE_PAGE_URL, regenerateReference } from "../scripts/config-reference.ts";
import { COMMANDS } from "../src/commands/table.ts";
import { parseConfig } from "../src/config/config.ts";
import { METHODS } from "../src/gateway/methods/table.ts";

const readText = (path) => readFileSync(path, "utf8");
const listAnchors = (page) =>
  [...readText(page).matchAll(/^#+ (.+)/gm)].map(([, heading]) =>
    heading
      .toLowerCase()
      .replace(/[^\w -]/g, "")
      .replaceAll(" ", "-"),
  );
const pagePaths = ["README.md", ...readdirSync("docs").map((name) => `docs/${name}`)].filter((name) =>
  name.endsWith(".md"),
);

test("the config reference is current (npm run docs)", () => {
  expect(readText(REFERENCE_PAGE_URL)).toBe(regenerateReference(readText(REFERENCE_PAGE_URL)));
});

test.each(pagePaths)("the config examples in %s are valid, and its links resolve", (page) => {
  const examples = [...readText(page).matchAll(/```json5\n(.*?)```/gs)].map(([, example]) =>
    JSON5.parse(example.replace(/\$\{DATABASE_URL\}/, "postgres://host/database")),
  );
  expect(examples.flatMap((example) => parseConfig(example, "/state").warnings)).toEqual([]);
  const brokenLinks = [...readText(page).matchAll(/\]\((?!http)([^)#]*)(?:#([^)]+))?\)/g)].filter(
    ([, path, anchor]) => {
      const target = path ? join(dirname(page), path) : page;
      return !existsSync(target) || (anchor && !listAnchors(target).includes(anchor));
    },
  );
  expect(brokenLinks.map(([link]) => link)).toEqual([]);
});

test("the README's table lists every page", () => {
  expect(pagePaths.slice(1).filter((page) => !readText("README.md").includes(`](${page}) |`))).toEqual([]);
});

test("every method and slash command is in the manual", () => {
  expect(Object.keys(METHODS).filter((name) => !readText("docs/gateway.md").includes(`\`${name}\``))).toEqual([]);
  expect(COMMANDS.filter(({ names }) => !readText("docs/commands.md").includes(`\`/${names[0]}`))).toEqual([]);
});
