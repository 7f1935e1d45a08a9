import { z } from "zod";
import { appendNote } from "../memory/notes.ts";
import { defineTool } from "./tool.ts";

const MAX_NOTE_LENGTH = 20_000;

export const rememberTool = defineTool({
  name: "remember",
  description: "Append a note to today's memory file, for later sessions.",
  access: "write",
  args: z.object({ text: z.string().trim().min(1).max(MAX_NOTE_LENGTH) }),
  async run({ text }, { directory, today, hasUnprivilegedSender }) {
    const note = hasUnprivilegedSender ? text.replace(/^(?=.*\S)/gm, "(Not from an owner) ") : text;
    return `Saved to ${await appendNote(directory, today, note)}.`;
  },
});

export const pinTool = defineTool({
  name: "pin",
  description: "Keep a standing rule that the person gave you in view for good, word for word.",
  args: z.object({ text: z.string().trim() }),
  async run({ text }, { pin }) {
    await pin(text);
    return "Pinned.";
  },
});
