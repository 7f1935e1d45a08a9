import "../../../../test/support/skip-syncs.ts";
import { expect, onTestFinished, test } from "vitest";
import { createHarness } from "../../../../test/support/harness.ts";
import { TOKEN } from "../../../../test/support/processes.ts";
import { startGateway } from "../../server.ts";

async function startTestGateway(chatCompletions = {}) {
  const agents = { list: [{ id: "main" }, { id: "work" }] };
  const harness = await createHarness({ config: { agents, gateway: { http: { endpoints: { chatCompletions } } } } });
  const gateway = await startGateway({ engine: harness.engine, token: TOKEN, log: console }, 0);
  onTestFinished(() => gateway.close());
  const requestCompletion = async (headers, body = {}) => {
    const response = await fetch(`${gateway.url}/v1/chat/completions`, {
      method: "POST",
      headers: { authorization: `Bearer ${TOKEN}`, ...headers },
      body: JSON.stringify({ messages: [{ role: "user", content: "Hello" }], ...body }),
    });
    const { error } = await response.json();
    return error ? `${response.status} ${error.message}` : response.headers.get("x-tidemark-session");
  };
  return { harness, requestCompletion };
}

test("an unsupported header or option is rejected with a hint", async () => {
  const { harness, requestCompletion } = await startTestGateway();
  expect(await requestCompletion({ "X-OpenClaw-Session-Key": "a" })).toMatch(
    /^400 .*session-key.*x-tidemark-conversation/,
  );
  expect(await requestCompletion({ "x-tidemark-session": "a" })).toMatch(/^400 .*x-tidemark-conversation/);
  expect(await requestCompletion({ "x-openclaw-model": "a/b" })).toMatch(/^400 .*x-openclaw-model.*tidemark\/<agent>/);
  expect(await requestCompletion({ "x-openclaw-scopes": "operator.read" })).toMatch(/^400 .*x-openclaw-scopes/);
  expect(await requestCompletion({}, { response_format: { type: "json_object", schema: {} } })).toMatch(
    /^400 .*"schema"/,
  );
  expect(harness.model.requests).toEqual([]);
});

test("an agent is selected by OpenClaw's header or model names", async () => {
  const { requestCompletion } = await startTestGateway();
  expect(await requestCompletion({ "x-openclaw-agent-id": "Work" }, { model: "openclaw/main" })).toMatch(
    /^agent:work:/,
  );
  expect(await requestCompletion({}, { model: "agent:work" })).toMatch(/^agent:work:/);
  expect(await requestCompletion({ "x-openclaw-agent-id": "nobody" })).toMatch(/^404 /);
});

test("userHeader is configurable, and an empty header is ignored", async () => {
  const { requestCompletion } = await startTestGateway({ userHeader: "X-Tidemark-User" });
  expect(await requestCompletion({ "x-tidemark-user": "42", "x-openclaw-session-key": "" })).toMatch(
    /^agent:main:openai-user:42:/,
  );
});

test("the pass-through model stores nothing in any letter case", async () => {
  const { harness, requestCompletion } = await startTestGateway();
  expect(await requestCompletion({}, { model: "Tidemark-Passthrough" })).toBeNull();
  expect([harness.model.requests.length, (await harness.engine.sessions.list({ limit: 9 })).total]).toEqual([1, 0]);
});
