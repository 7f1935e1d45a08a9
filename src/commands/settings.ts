import { QUEUE_MODES, REASONING_LEVELS, THINKING_LEVELS, VERBOSE_LEVELS } from "../config/choices.ts";
import type { Agent } from "../config/config.ts";
import type { Catalog } from "../models/catalog.ts";
import { resolveModelRef } from "../models/model-selection.ts";
import { describeError } from "../platform/error.ts";
import { getOwnProperty } from "../platform/record.ts";
import { buildModelOverride } from "../sessions/row-changes.ts";
import type { Session } from "../sessions/session.ts";
import type { Input } from "../storage/input.ts";
import type { Preferences, SessionRow } from "../storage/row.ts";
import type { Sender } from "../transcript/entry.ts";
import type { Command, CommandContext } from "./command.ts";

/** A setting that applies to one message. */
type Directive = Input["directives"] & Partial<Pick<Input, "queueMode">>;

interface DirectiveContext {
  catalog: Catalog;
  agent: Agent;
  sender: Sender;
  /** The message that follows the directives. */
  text: string;
}

interface SettingCommand extends Omit<Command, "isImmediate" | "run"> {
  /** For use before a message, as in `/think high Why?`. Returns undefined if `args` cannot apply to one message. */
  parseDirective?(args: string, context: DirectiveContext): Directive | undefined;
  run(context: CommandContext, session: Session): Promise<{ reply: string; row?: Partial<SessionRow> }>;
}

export interface SettingCall {
  command: SettingCommand;
  args: string;
}

const DEFAULT_KEYWORDS = ["default", "inherit", "reset"];

/** Creates a command that shows the preference `field`, sets it to one of `values`, or clears it. */
function createChoiceCommand<Field extends keyof Preferences>(
  command: Pick<Command, "names" | "summary" | "permission">,
  label: string,
  field: Field,
  values: Record<string, Preferences[Field]>,
  toDirective?: (value: Preferences[Field]) => Directive,
): SettingCommand {
  const choices = [...Object.keys(values), "default"];
  return {
    ...command,
    usage: `[${choices.join("|")}]`,
    parseDirective(args) {
      const value = getOwnProperty(values, args.toLowerCase());
      return value && toDirective?.(value);
    },
    async run({ args }, session) {
      const word = args.toLowerCase();
      const currentChoice =
        Object.keys(values).find((name) => values[name] === session.snapshot.row[field]) ?? "default";
      const value = getOwnProperty(values, word);
      if (value) return { reply: `${label} is now ${word}.`, row: { [field]: value } };
      if (DEFAULT_KEYWORDS.includes(word))
        return { reply: `${label} is back to its default.`, row: { [field]: undefined } };
      const statusText = word
        ? `"${args.slice(0, 40)}" is not a choice, so nothing changed.`
        : `${label} is ${currentChoice}.`;
      return { reply: `${statusText} Choose from: ${choices.join(", ")}.` };
    },
  };
}

function createIdentityMap<Word extends string>(words: readonly Word[]): Record<string, Word> {
  return Object.fromEntries(words.map((word) => [word, word]));
}

const modelCommand: SettingCommand = {
  names: ["model"],
  usage: "[provider/model|default]",
  summary: "Show or choose the model",
  permission: "sessionOwner",
  parseDirective(name, { catalog, agent, sender, text }) {
    const offeredRefs = catalog.listAgentModels(agent);
    // An alias may have several words.
    if (text && offeredRefs.includes(catalog.resolveRef(agent, `${name} ${text}`))) return undefined;
    const ref = catalog.resolveRef(agent, name);
    // Only an owner can select a model that is not offered, because the owner pays for it.
    return offeredRefs.includes(ref) || (sender.isOwner && ref.includes("/")) ? { model: ref } : undefined;
  },
  async run({ services, input, args }, session) {
    const { catalog } = services;
    const { agent } = session.snapshot;
    const offeredRefs = catalog.listAgentModels(agent);
    const modelList = offeredRefs.map((ref, index) => `${index + 1}. ${ref}`).join("\n");
    const word = args.toLowerCase();
    if (["", "status", "list"].includes(word))
      return { reply: `Model: ${resolveModelRef(services, session.snapshot)}\n${modelList}` };
    if (DEFAULT_KEYWORDS.includes(word)) {
      return {
        reply: `The model is back to ${catalog.getDefaultModel(agent).ref}.`,
        row: buildModelOverride(undefined),
      };
    }
    const requestedRef = (/^\d+$/.test(word) && offeredRefs[Number(word) - 1]) || catalog.resolveRef(agent, args);
    // Only an owner can select a model that is not offered, because the owner pays for it.
    if (!input.sender.isOwner && !offeredRefs.includes(requestedRef))
      return { reply: `Choose one of these:\n${modelList}` };
    try {
      const { ref } = await catalog.get(requestedRef);
      return { reply: `The model is now ${ref}.`, row: buildModelOverride(ref) };
    } catch (error) {
      return { reply: describeError(error) };
    }
  },
};

const elevatedChoice = createChoiceCommand(
  { names: ["elevated", "elev"], summary: "Offer the model the tools that are marked elevated", permission: "owner" },
  "Elevated mode",
  "elevatedLevel",
  createIdentityMap(["on", "off", "full"]),
);

const elevatedCommand: SettingCommand = {
  ...elevatedChoice,
  run: async (context, session) =>
    session.snapshot.audience === "owner"
      ? elevatedChoice.run(context, session)
      : { reply: "Elevated tools are only for the owner's private sessions, so nothing changed." },
};

const permission = "sessionOwner";

const thinkChoice = createChoiceCommand(
  { names: ["think", "thinking"], summary: "How hard the model thinks", permission },
  "Thinking",
  "thinkingLevel",
  createIdentityMap(THINKING_LEVELS),
  (thinkingLevel) => ({ thinkingLevel }),
);

/** The level is stored even if the model ignores it, because a fallback or a later model may use it. */
const thinkCommand: SettingCommand = {
  ...thinkChoice,
  async run(context, session) {
    const { services } = context;
    const result = await thinkChoice.run(context, session);
    if (!result.row?.thinkingLevel) return result;
    const currentModel = await services.catalog.get(resolveModelRef(services, session.snapshot)).catch(() => undefined);
    const note =
      currentModel?.reasoning === false ? ` It has no effect on ${currentModel.ref}, which takes no level.` : "";
    return { ...result, reply: result.reply + note };
  },
};

/** Combines the settings of one message into a single command. */
export function combineSettings(calls: readonly SettingCall[]): Command {
  return {
    names: calls[0]?.command.names ?? modelCommand.names,
    summary: "",
    permission,
    async run(context, session) {
      const results = await Array.fromAsync(calls, ({ command, args }) => command.run({ ...context, args }, session));
      const changes = results.flatMap(({ row }) => row ?? []);
      return { reply: results.map(({ reply }) => reply).join("\n"), row: changes[0] && Object.assign({}, ...changes) };
    },
  };
}

export const SETTING_COMMANDS: SettingCommand[] = [
  modelCommand,
  thinkCommand,
  createChoiceCommand(
    { names: ["verbose", "v"], summary: "Report tool calls and compactions", permission },
    "Verbose mode",
    "verboseLevel",
    createIdentityMap(VERBOSE_LEVELS),
    (verboseLevel) => ({ verboseLevel }),
  ),
  createChoiceCommand(
    { names: ["reasoning", "reason"], summary: "Show the model's reasoning", permission },
    "Showing reasoning",
    "reasoningLevel",
    createIdentityMap(REASONING_LEVELS),
    (reasoningLevel) => ({ reasoningLevel }),
  ),
  createChoiceCommand(
    { names: ["queue"], summary: "What a message does while a turn runs", permission },
    "The queue mode",
    "queueMode",
    createIdentityMap(QUEUE_MODES),
    (queueMode) => ({ queueMode }),
  ),
  createChoiceCommand(
    { names: ["send"], summary: "Deliver replies here, or only store them", permission: "owner" },
    "Sending",
    "sendPolicy",
    { on: "allow", off: "deny" },
  ),
  elevatedCommand,
];
