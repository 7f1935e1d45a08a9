import type { Agent, Config } from "../config/config.ts";
import { createInputError } from "../platform/error.ts";
import { getOwnProperty } from "../platform/record.ts";
import type { SessionRow } from "../storage/row.ts";
import type { Audience } from "../transcript/entry.ts";
import type { Catalog } from "./catalog.ts";
import { type Model, type ModelRequest, splitRef } from "./model.ts";

/** The fields of a session snapshot that select its model, its credential and its payer. */
export interface ModelSession {
  readonly agent: Agent;
  readonly audience: Audience;
  readonly row: SessionRow;
  readonly requestOptions?: { externalLoop?: { model?: Model } };
}

/** Only `row` and the config select the model. Model changes in the transcript have no effect. */
export function resolveModelRef(
  { catalog }: { catalog: Catalog },
  { agent, row }: Pick<ModelSession, "agent" | "row">,
): string {
  const { providerOverride: provider, modelOverride: model } = row;
  const defaultRef = catalog.getDefaultModel(agent).ref;
  if (provider) return `${provider}/${model ?? splitRef(defaultRef).id}`;
  if (!model) return defaultRef;
  const ref = catalog.resolveRef(agent, model);
  return ref.includes("/") ? ref : `${splitRef(defaultRef).provider}/${model}`;
}

/** Throws for an unknown profile, because falling back to the default key could bill the wrong account. */
export function getCredential({ config }: { config: Config }, name: string | undefined): ModelRequest["credential"] {
  if (name === undefined) return undefined;
  const profile = getOwnProperty(config.auth.profiles, name);
  if (profile) return profile;
  throw createInputError(`This session's authProfileOverride is "${name}", and auth.profiles has no such profile.`);
}
