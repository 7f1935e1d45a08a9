export type { ModelRequest } from "../models/model.ts";
export { type Script, type ScriptedModel, type ScriptedReply, scriptedModel } from "../testing/scripted-model.ts";
export { getContentText as textOf } from "../transcript/message.ts";
