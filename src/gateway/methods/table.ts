import { validateInput } from "../../config/values.ts";
import type { Engine } from "../../engine/engine.ts";
import { createInputError } from "../../platform/error.ts";
import { getOwnProperty } from "../../platform/record.ts";
import { CATALOG_METHODS } from "./catalog.ts";
import { CHAT_METHODS } from "./chat.ts";
import { CONTEXT_METHODS } from "./context.ts";
import { CRON_METHODS } from "./cron.ts";
import { MAINTENANCE_METHODS } from "./maintenance.ts";
import type { Caller, Method } from "./method.ts";
import { PAGE_METHODS } from "./page.ts";
import { RECALL_METHODS } from "./recall.ts";
import { SESSION_METHODS } from "./sessions.ts";
import { STATUS_METHODS } from "./status.ts";

/** Shared by WebSocket, HTTP and the CLI. */
export const METHODS = {
  ...CHAT_METHODS,
  ...SESSION_METHODS,
  ...CONTEXT_METHODS,
  ...RECALL_METHODS,
  ...CRON_METHODS,
  ...MAINTENANCE_METHODS,
  ...STATUS_METHODS,
  ...CATALOG_METHODS,
  ...PAGE_METHODS,
};

export type MethodName = keyof typeof METHODS;
export type ParamsOf<Name extends MethodName> = (typeof METHODS)[Name] extends Method<infer Params> ? Params : never;
export type ResultOf<Name extends MethodName> =
  (typeof METHODS)[Name] extends Method<unknown, infer Result> ? Result : never;

export async function callMethod(engine: Engine, name: string, params: unknown, caller: Caller = {}): Promise<unknown> {
  const method = getOwnProperty<Method>(METHODS, name);
  if (!method) throw createInputError(`unknown method: ${name.slice(0, 100)}`);
  return method.run(engine, validateInput(method.params, params ?? {}, `${name} params`) as never, caller);
}
