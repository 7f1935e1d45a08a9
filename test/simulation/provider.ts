import { z } from "zod";
import type { ModelRequest } from "../../src/models/model.ts";
import { estimateRequestTokens, type ScriptedReply, scriptedModel } from "../../src/testing/scripted-model.ts";
import { defineTool } from "../../src/tools/tool.ts";
import { getContentText } from "../../src/transcript/message.ts";
import { expectWellFormed } from "../support/well-formed.ts";
import type { Machine } from "./machine.ts";
import { extractMarkers, getMarkerAudience, type Oracle } from "./oracle.ts";

export const CONTEXT_WINDOW = 8000;
export const CLIENT_TOOL = { name: "look_up", description: "", parameters: { type: "object" } };

/** Creates a model that validates each request and replies at random, and a tool that detects a repeated call. */
export function createProvider(
  { random, loop }: Machine,
  oracle: Oracle,
  faultState: { isFaultFree: boolean; isSummaryHung: boolean },
) {
  const generateReply = ({ purpose, messages, tools }: ModelRequest): ScriptedReply => {
    const markers = messages.flatMap(({ content }) => extractMarkers(getContentText(content)));
    const replySuffix = `#${oracle.nextSequence()} about ${markers.at(-1)}.`;
    const createToolCall = (name: string, args = {}) => ({
      name,
      arguments: args,
      id: `call_${oracle.nextSequence()}`,
    });
    if (!faultState.isFaultFree && random.nextBoolean(purpose === "summary" ? 0.3 : 0.03))
      return { status: random.pick(500, 401), error: "The provider is down." };
    if (purpose === "summary") return { text: `Summary of messages up to ${markers.at(-1)}.` };
    if (purpose === "flush")
      return messages.at(-1)?.role === "user"
        ? { calls: [createToolCall("remember", { text: `Note ${replySuffix}` })] }
        : { text: "NO_REPLY" };
    if (faultState.isFaultFree || random.nextBoolean(0.75)) return { text: `Reply ${replySuffix}` };
    const hasClientTool = tools.some(({ name }) => name === CLIENT_TOOL.name);
    const createActCall = () => createToolCall("act", { callId: oracle.nextSequence() });
    return {
      calls:
        hasClientTool && random.nextBoolean(0.7)
          ? [createToolCall(CLIENT_TOOL.name)]
          : random.pick([createActCall()], [createActCall(), createActCall()]),
    };
  };
  const model = scriptedModel(
    async (request) => {
      model.requests.length = 0;
      checkRequest(request, oracle);
      if (faultState.isSummaryHung && request.purpose === "summary") await new Promise(() => {});
      await loop.sleep(random.pick(1, 10, 100, request.purpose === "turn" ? 700 : 3000), request.signal);
      const tokenCount = estimateRequestTokens(request);
      if (tokenCount > CONTEXT_WINDOW)
        return { status: 400, error: `prompt is too long: ${tokenCount} tokens > ${CONTEXT_WINDOW} maximum` };
      return { ...generateReply(request), promptTokens: tokenCount };
    },
    { window: CONTEXT_WINDOW },
  );
  const executedCallIds = new Set<number>();
  const tool = defineTool({
    name: "act",
    description: "",
    args: ACT_SCHEMA,
    async run({ callId }) {
      if (loop.isHalted) return "";
      oracle.expect(!executedCallIds.has(callId), `A tool call ran twice: callId ${callId}.`);
      executedCallIds.add(callId);
      await loop.sleep(random.pick(1, 200));
      return "Done.";
    },
  });
  return { model, tool };
}

const ACT_SCHEMA = z.object({ callId: z.number() });

function checkRequest(request: ModelRequest, oracle: Oracle): void {
  const markers = [request.system, ...request.messages.map(({ content }) => getContentText(content))].flatMap(
    extractMarkers,
  );
  if (request.purpose === "turn")
    oracle.requestsByMarker.set(markers.at(-1), { markers, tokenCount: estimateRequestTokens(request) });
  const audiences = new Set(markers.map(getMarkerAudience));
  oracle.expect(audiences.size <= 1, `One request contains text of the audiences ${[...audiences].join(" and ")}.`);
  try {
    expectWellFormed(request);
  } catch (error) {
    oracle.violations.push(error.message);
  }
}
