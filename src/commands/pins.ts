import { describeError } from "../platform/error.ts";
import type { Command } from "./command.ts";

const pinCommand: Command = {
  names: ["pin"],
  usage: "TEXT",
  summary: "Keep a rule in the model's view, through every compaction and reset",
  permission: "sessionOwner",
  run: ({ services, args }, session) =>
    services.memory.appendPin(session.snapshot, { text: args }).then(
      (pins) => ({ reply: `Pinned as number ${pins.findIndex(({ text }) => text === args) + 1}.`, pins }),
      (error: unknown) => ({ reply: describeError(error) }),
    ),
};

const pinsCommand: Command = {
  names: ["pins"],
  summary: "List the pins",
  permission: "anyone",
  async run({ services, key }) {
    const lines = (await services.storage.listPins(key)).map(
      ({ text, byModel }, index) => `${index + 1}. ${text}${byModel ? " (by the model)" : ""}`,
    );
    return { reply: lines.join("\n") || "Nothing is pinned. Add a pin with /pin TEXT." };
  },
};

const unpinCommand: Command = {
  names: ["unpin"],
  usage: "NUMBER|TEXT|all",
  summary: "Remove a pin",
  permission: "sessionOwner",
  async run({ services, key, args }) {
    const currentPins = await services.storage.listPins(key);
    const pins = currentPins.filter(
      ({ text }, index) => ![text, String(index + 1)].includes(args) && args.toLowerCase() !== "all",
    );
    if (pins.length === currentPins.length)
      return { reply: "There is no such pin. /pins lists them with their numbers." };
    return { reply: `Unpinned. ${pins.length} left.`, pins };
  },
};

export const PIN_COMMANDS: Command[] = [pinCommand, pinsCommand, unpinCommand];
