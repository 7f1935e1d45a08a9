import type { ResultOf } from "../../gateway/methods/table.ts";
import { formatTable } from "../terminal/table.ts";

export type SlashCommand = ResultOf<"commands.list">["commands"][number];

export interface Completion {
  /** The text to insert at the cursor. */
  insert: string;
  /** The formatted candidates, if they have no further common prefix. */
  choiceTable?: string;
}

/** Completes a slash command's name, or an argument that is one of a few words. */
export function completeCommand(commands: readonly SlashCommand[], prefix: string): Completion {
  const [, name, argument] = /^(\/\S*)(?: +(\S*))?$/.exec(prefix.toLowerCase()) ?? [];
  if (!name) return { insert: "" };
  if (argument === undefined) {
    const choices = commands.flatMap(({ textAliases, description, acceptsArgs }) => {
      const alias = textAliases.find((alias) => alias.startsWith(name));
      return alias ? [[acceptsArgs ? `${alias} ` : alias, description]] : [];
    });
    return buildCompletion(choices, name);
  }
  const usage = commands.find(({ textAliases }) => textAliases.includes(name))?.args?.[0]?.description ?? "";
  // In "NUMBER|TEXT|all" and "[provider/model|default]", only the last alternative is a literal.
  const words = usage.includes("|") ? usage.split(/[[\]|]/).filter((word) => /^[a-z-]+$/.test(word)) : [];
  const choices = words.filter((word) => word.startsWith(argument)).map((word) => [word]);
  return buildCompletion(choices, argument);
}

function buildCompletion(choices: string[][], prefix: string): Completion {
  let commonPrefix = choices[0]?.[0] ?? "";
  for (const [word = ""] of choices) while (!word.startsWith(commonPrefix)) commonPrefix = commonPrefix.slice(0, -1);
  const insert = commonPrefix.slice(prefix.length);
  return insert || choices.length < 2 ? { insert } : { insert, choiceTable: formatTable(choices) };
}
