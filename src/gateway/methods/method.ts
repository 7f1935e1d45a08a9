import type { z } from "zod";
import type { Engine } from "../../engine/engine.ts";
import type { Authenticator } from "../transport/authenticator.ts";

/** The capabilities of the connection that called a method. */
export interface Caller {
  subscribeToSessions?(): void;
  authenticator?: Authenticator;
}

export interface Method<Params = unknown, Result = unknown> {
  params: z.ZodType<unknown, Params>;
  run(engine: Engine, params: never, caller: Caller): Promise<Result>;
}

export function defineMethod<Schema extends z.ZodType, Result>(
  schema: Schema,
  run: (engine: Engine, params: z.output<Schema>, caller: Caller) => Promise<Result>,
): Method<z.input<Schema>, Result> {
  return { params: schema as z.ZodType<unknown, z.input<Schema>>, run };
}
