import { z } from "zod";
import { InvalidArgumentsError } from "../models/tool-loop.ts";
import { stringifyExactJson } from "../platform/exact-json.ts";
import { parseConversationKey } from "../sessions/caller.ts";
import type { Tool as EngineTool } from "../tools/tool.ts";
import type { Tool, TypedSchema } from "./types.ts";

/** Defines a tool, inferring the argument type of `execute` from `parameters`. */
export function tool<Args = Record<string, unknown>>(
  definition: Tool<Args> & { parameters: TypedSchema<Args> | { type: "object"; [keyword: string]: unknown } },
): Tool<Args> {
  return definition;
}

export function toEngineTool({ name, description, parameters, execute }: Tool): EngineTool {
  const schema =
    "~standard" in parameters ? parameters : (z.fromJSONSchema(parameters as never) as TypedSchema<unknown>);
  const { validate, jsonSchema } = schema["~standard"];
  const { $schema: _, ...modelSchema }: { $schema?: unknown } =
    schema === parameters ? jsonSchema.input({ target: "draft-07" }) : parameters;
  return {
    name,
    description,
    parameters: modelSchema,
    async run(args, { sessionKey, signal }) {
      const validation = await validate(args);
      if (validation.issues) {
        const issueMessages = validation.issues.map(
          ({ path = [], message }) => `${z.core.toDotPath(path as PropertyKey[])}: ${message}`,
        );
        throw new InvalidArgumentsError(issueMessages);
      }
      const conversation = parseConversationKey(sessionKey, "library") ?? { id: sessionKey };
      const result = await execute(validation.value as never, { conversation, signal });
      return typeof result === "string" ? result : (stringifyExactJson(result) ?? "Done.");
    },
  };
}
