import type { Tool as ListedTool } from "@modelcontextprotocol/client";
import type { ToolSpec } from "../../models/model.ts";
import { deriveUuid } from "../../platform/derive-uuid.ts";
import { isRecord } from "../../platform/record.ts";

// A provider rejects the whole request, in every turn, if one tool's name or schema is invalid.

const MAX_NAME_LENGTH = 64;

export function toToolSpec(server: string, { name, title, description, inputSchema }: ListedTool): ToolSpec {
  return {
    name: buildToolName(server, name),
    description: description || title || name,
    parameters: toPortableSchema(inputSchema),
  };
}

/**
 * Returns `server__tool`, with a hash suffix if it had to be sanitized or is ambiguous. A name thus does not depend on
 * other tools, and identifies the same tool in an old transcript.
 */
export function buildToolName(server: string, tool: string): string {
  const rawName = `${server}__${tool}`;
  const sanitizedName = rawName.replace(/[^\w-]/g, "_").replace(/^(?![a-z])/i, "mcp_");
  if (sanitizedName === rawName && rawName.length <= MAX_NAME_LENGTH && rawName.indexOf("__") === server.length)
    return rawName;
  const hash = deriveUuid([server, tool]).slice(0, 8);
  return `${sanitizedName.slice(0, MAX_NAME_LENGTH - hash.length - 1)}_${hash}`;
}

/**
 * OpenAI and Anthropic reject top-level combinators, and OpenAI requires top-level `properties`. The result is looser
 * than `schema`, which the server still enforces.
 */
function toPortableSchema(schema: ListedTool["inputSchema"]): ToolSpec["parameters"] {
  const { $schema: _dialect, enum: _enum, not: _not, anyOf, oneOf, allOf, ...rootSchema } = schema;
  const subschemas = [anyOf, oneOf, allOf].flat().filter(isRecord);
  const propertyEntries = subschemas.flatMap((subschema) =>
    Object.entries(isRecord(subschema.properties) ? subschema.properties : {}),
  );
  const properties = Object.fromEntries(
    Map.groupBy(propertyEntries, ([name]) => name)
      .entries()
      .map(([name, entries]) => {
        const alternatives = entries.map(([, alternative]) => alternative);
        return [name, alternatives.length > 1 ? { anyOf: alternatives } : alternatives[0]];
      }),
  );
  return JSON.parse(
    JSON.stringify({ ...rootSchema, properties: { ...properties, ...rootSchema.properties } }),
    (_key, value) => (isRecord(value) && value.type ? toDraft2020(value) : value),
  );
}

/** Anthropic validates against draft 2020-12, while SDK servers emit draft 7. OpenAI requires `items` for arrays. */
function toDraft2020(schema: Record<string, unknown>): Record<string, unknown> {
  const types = [schema.type].flat();
  if (types.includes("array")) {
    const { items = {}, additionalItems, ...rest } = schema;
    if (!Array.isArray(items)) return { ...rest, items: isRecord(items) ? items : {} };
    const alternatives = [...items, additionalItems].filter(isRecord);
    return { ...rest, items: alternatives.length > 0 ? { anyOf: alternatives } : {} };
  }
  if (!types.includes("number") && !types.includes("integer")) return schema;
  // In OpenAPI 3.0, `exclusiveMinimum` and `exclusiveMaximum` are booleans rather than bounds.
  return Object.fromEntries(
    Object.entries(schema).filter(([name, value]) => !name.startsWith("exclusiveM") || typeof value !== "boolean"),
  );
}
