import * as fc from "fast-check";
import { expect, test } from "vitest";
import { planFileMerge } from "./relocation.ts";

test("merging a file loses no content, and repeating the merge changes nothing", async () => {
  const path = fc.constantFrom("MEMORY.md", "memory/2027-01-08.md", "memory", "a.txt", "a-2.txt", "a.txt/b", "a/b");
  const text = fc.constantFrom("", "- tea", "- tea\n", "- teapot", "- tea\n- milk");
  await fc.assert(
    fc.asyncProperty(fc.array(fc.tuple(path, text), { maxLength: 12 }), async (sources) => {
      const files = new Map();
      const readTarget = async (name) =>
        files.get(name) ?? (files.keys().some((other) => other.startsWith(`${name}/`)) ? "directory" : undefined);
      const mergedFiles = [];
      for (const [sourcePath, content] of sources) {
        const plan = await planFileMerge(sourcePath, Buffer.from(content), readTarget);
        files.set(plan.path, plan.content);
        mergedFiles.push([plan.path, content]);
        expect(await planFileMerge(sourcePath, Buffer.from(content), readTarget)).toEqual(plan);
      }
      for (const [name, content] of mergedFiles)
        expect(String(files.get(name)).split("\n")).toEqual(
          expect.arrayContaining(content.split("\n").filter(Boolean)),
        );
    }),
  );
});
