import { existsSync, readFileSync, realpathSync, renameSync, statSync, writeFileSync } from "node:fs";
import { type MemberNode, parse, type ValueNode } from "@humanwhocodes/momoa";
import { decodeUtf8 } from "../platform/text.ts";
import type { Config } from "./config.ts";
import { readConfig } from "./read-config.ts";
import { getConfigPath } from "./state-dir.ts";

export type ConfigPath = readonly (string | number)[];

/** Returns the path of the backup. */
export function backUpConfig(path: string): string {
  const backupPath = `${path}.bak.${Date.now()}`;
  writeFileSync(backupPath, readFileSync(path), { mode: 0o600, flag: "wx", flush: true });
  return backupPath;
}

/** Removes values from a config file, preserving its comments and layout. */
export function removeFromConfig(path: string, valuePaths: readonly ConfigPath[]): void {
  const file = realpathSync(path);
  // In reverse order, so that array indexes stay valid.
  const text = valuePaths.reduceRight(removeValue, decodeUtf8(readFileSync(file)));
  writeFileSync(`${file}.tmp`, text, { mode: statSync(file).mode, flush: true });
  renameSync(`${file}.tmp`, file);
}

/** Removes an agent and its bindings from the config file, if there is one. */
export function removeAgentFromConfig({ stateDir }: Config, id: string): { removedBindings: number; backup?: string } {
  const path = getConfigPath(stateDir);
  if (!existsSync(path)) return { removedBindings: 0 };
  const { agents, bindings } = readConfig(path, process.env).settings as {
    agents?: { list?: { id: string }[] };
    bindings?: { agentId: string }[];
  };
  const findIndexes = (ids: string[] = []): number[] =>
    ids.flatMap((candidateId, index) => (candidateId.trim().toLowerCase() === id ? index : []));
  const bindingPaths = findIndexes(bindings?.map(({ agentId }) => agentId)).map((index) => ["bindings", index]);
  const backupPath = backUpConfig(path);
  removeFromConfig(path, [
    ...findIndexes(agents?.list?.map((agent) => agent.id)).map((index) => ["agents", "list", index]),
    ...bindingPaths,
  ]);
  return { removedBindings: bindingPaths.length, backup: backupPath };
}

/** Replaces the string at `path` in the config `text`, preserving comments and layout. */
export function replaceStringValue(text: string, path: ConfigPath, value: string): string {
  const oldNode = text.trim() ? findNode(parse(text, { mode: "json5" }).body, path)?.value : undefined;
  if (oldNode?.type !== "String" || oldNode.value === value) return text;
  return text.slice(0, oldNode.loc.start.offset) + JSON.stringify(value) + text.slice(oldNode.loc.end.offset);
}

function removeValue(text: string, path: ConfigPath): string {
  const { body, tokens = [] } = parse(text, { mode: "json5", tokens: true });
  const node = findNode(body, path);
  if (!node) return text;
  const { start, end } = node.loc;
  // The last member has no comma to remove, and JSON5 allows the trailing comma that precedes it.
  const nextToken = tokens.find(({ type, loc }) => loc.start.offset >= end.offset && !type.endsWith("Comment"));
  const suffix = text.slice(nextToken?.type === "Comma" ? nextToken.loc.end.offset : end.offset);
  const prefix = text.slice(0, start.offset);
  return /^[ \t]*\r?\n/.test(suffix) ? prefix.replace(/(\r?\n)?[ \t]*$/, "") + suffix : prefix + suffix;
}

/** An object member or an array element. */
interface ValueContainer {
  value: ValueNode;
  loc: ValueNode["loc"];
}

function findNode(body: ValueNode, path: ConfigPath): ValueContainer | undefined {
  let node: ValueContainer | undefined = { value: body, loc: body.loc };
  for (const segment of path) {
    const value: ValueNode | undefined = node?.value;
    const members: MemberNode[] = value?.type === "Object" ? value.members : [];
    node =
      value?.type === "Array"
        ? value.elements[Number(segment)]
        : members.findLast(({ name }) => (name.type === "String" ? name.value : name.name) === segment);
  }
  return node;
}
