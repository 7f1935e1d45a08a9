import { readFileSync, writeFileSync } from "node:fs";
import { z } from "zod";
import { agentShape } from "../src/config/agent-schema.ts";
import { configSchema } from "../src/config/schema.ts";

export const REFERENCE_PAGE_URL = new URL("../docs/configuration.md", import.meta.url);
const MARKER = "<!-- Generated from src/config by `npm run docs`. -->";

/** Returns `page` with everything after `MARKER` regenerated from the schema. */
export function regenerateReference(page: string): string {
  const sections = Object.entries(configSchema.shape).map(([name, schema]) =>
    [`### ${name}`, "", "| Key | Value | Default | Meaning |", "|---|---|---|---|", ...renderRows(name, schema)].join(
      "\n",
    ),
  );
  return `${page.slice(0, page.indexOf(MARKER))}${MARKER}\n\n${sections.join("\n\n")}\n`;
}

function renderRows(path: string, wrappedSchema: z.ZodType): string[] {
  const { schema, description, title, defaultValue } = unwrapSchema(wrappedSchema);
  if (description !== undefined) {
    const defaultText =
      defaultValue === undefined || typeof defaultValue === "object" ? "" : `\`${JSON.stringify(defaultValue)}\``;
    return [`| \`${path}\` | ${title ?? describeType(schema)} | ${defaultText} | ${description} |`];
  }
  if (schema instanceof z.ZodArray) return renderRows(`${path}[]`, schema.element as z.ZodType);
  if (schema instanceof z.ZodRecord) return renderRows(`${path}.<name>`, schema.valueType as z.ZodType);
  if (!(schema instanceof z.ZodObject)) throw new Error(`${path} has no description.`);
  const shouldListKey = (key: string): boolean => path !== "agents.list[]" || !(key in agentShape);
  return Object.entries<z.ZodType>(schema.shape).flatMap(([key, field]) =>
    shouldListKey(key) ? renderRows(`${path}.${key}`, field) : [],
  );
}

function unwrapSchema(outerSchema: z.ZodType): {
  schema: z.ZodType;
  description?: string;
  title?: string;
  defaultValue?: unknown;
} {
  const def = outerSchema.def as { innerType?: z.ZodType; in?: z.ZodType; out?: z.ZodType; defaultValue?: unknown };
  const innerSchema = def.innerType ?? (def.in instanceof z.ZodTransform ? def.out : def.in);
  const { description, title } = outerSchema.meta() ?? {};
  const innerResult = innerSchema ? unwrapSchema(innerSchema) : { schema: outerSchema };
  return {
    ...innerResult,
    description: description ?? innerResult.description,
    title: title ?? innerResult.title,
    defaultValue: def.defaultValue ?? innerResult.defaultValue,
  };
}

function describeType(schema: z.ZodType): string {
  if (schema instanceof z.ZodEnum) return schema.options.map((option) => `\`${option}\``).join(", ");
  return { array: "list", record: "object", union: "string", int: "number" }[schema.type as string] ?? schema.type;
}

if (process.argv.includes("--write"))
  writeFileSync(REFERENCE_PAGE_URL, regenerateReference(readFileSync(REFERENCE_PAGE_URL, "utf8")));
