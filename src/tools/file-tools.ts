import { z } from "zod";
import { isNotePath } from "../memory/notes.ts";
import { createInputError } from "../platform/error.ts";
import type { Directory } from "../storage/storage.ts";
import { getPage } from "./page.ts";
import { defineTool, type Tool, type ToolContext } from "./tool.ts";

const readTool = defineTool({
  name: "read",
  description: "Read a text file in your folder. A long one comes in pages.",
  access: "read",
  args: z.object({ path: z.string(), offset: z.number().optional() }),
  async run({ path, offset = 0 }, { directory, maxChars }) {
    const text = await readExistingFile(directory, path);
    const { start, page, continuationHint } = getPage(text, offset, maxChars);
    if (start > 0 && start >= text.length) throw createInputError(`${path} has only ${text.length} characters.`);
    return continuationHint ? `${page}\n${continuationHint}` : page || `${path} is empty.`;
  },
});

const writeTool = defineTool({
  name: "write",
  description: "Create or replace a text file.",
  access: "write",
  args: z.object({ path: z.string(), content: z.string() }),
  async run({ path, content }, context) {
    await saveFile(context, path, content);
    return `Wrote ${content.length} characters to ${path}.`;
  },
});

const editTool = defineTool({
  name: "edit",
  description: "Replace text that occurs exactly once in a file.",
  access: "write",
  args: z.object({ path: z.string(), oldText: z.string(), newText: z.string() }),
  async run({ path, oldText, newText }, context) {
    const text = await readExistingFile(context.directory, path);
    // Models write \n even if the file has \r\n.
    const matchLineEndings = (part: string): string => (text.includes("\r\n") ? part.replace(/\r?\n/g, "\r\n") : part);
    const searchText = text.includes(oldText) ? oldText : matchLineEndings(oldText);
    const index = text.indexOf(searchText);
    if (index < 0 || !searchText) throw createInputError(`oldText does not occur in ${path}.`);
    if (text.includes(searchText, index + 1))
      throw createInputError(`oldText occurs more than once in ${path}. Give more of it.`);
    await saveFile(
      context,
      path,
      text.slice(0, index) + matchLineEndings(newText) + text.slice(index + searchText.length),
    );
    return `Edited ${path}.`;
  },
});

const listTool = defineTool({
  name: "list",
  description: "List the files in your folder, or in a folder inside it.",
  access: "read",
  args: z.object({ path: z.string().optional() }),
  async run({ path = "." }, { directory, maxChars }) {
    const names = await directory.list(path);
    if (!names) throw createInputError(`There is no folder ${path}.`);
    const text = names.join("\n");
    if (text.length <= maxChars) return text || "The folder is empty.";
    return `${text.slice(0, text.lastIndexOf("\n", maxChars))}\n[The list is cut. It has ${names.length} names.]`;
  },
});

/** Notes are injected into every later session, so an unprivileged sender can only append labelled lines. */
async function saveFile({ directory, hasUnprivilegedSender }: ToolContext, path: string, text: string): Promise<void> {
  if (hasUnprivilegedSender && isNotePath(path))
    throw createInputError("Only an owner can have the notes rewritten. remember adds to them.");
  await directory.write(path, text);
}

async function readExistingFile(directory: Directory, path: string): Promise<string> {
  const text = await directory.read(path);
  if (text === undefined) throw createInputError(`There is no file ${path}.`);
  return text;
}

export const FILE_TOOLS: readonly Tool[] = [readTool, writeTool, editTool, listTool];
