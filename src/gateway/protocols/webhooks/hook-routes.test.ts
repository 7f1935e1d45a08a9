import { expect, onTestFinished, test } from "vitest";
import { createHarness, getPromptText } from "../../../../test/support/harness.ts";
import { startGateway } from "../../server.ts";

async function startTestGateway(hooks) {
  const harness = await createHarness({ config: { hooks: { enabled: true, token: "hook-token", ...hooks } } });
  const { url, close } = await startGateway({ engine: harness.engine, token: "gateway-token", log: console }, 0);
  onTestFinished(() => close());
  const postHook = async (path, body, headers = {}) => {
    const response = await fetch(`${url}/hooks/${path}`, {
      method: "POST",
      body: JSON.stringify(body),
      headers: { authorization: "Bearer hook-token", ...headers },
    });
    await harness.engine.waitUntilIdle();
    return { status: response.status, ...(await response.json()) };
  };
  return { harness, postHook };
}

test("a mapping renders a payload into one turn that is marked as external", async () => {
  const messageTemplate =
    "{{headers.X-Event}} {{ query.repo }} {{commits[0].text}} {{payload.size}}{{gone.away}}{{constructor}}{{headers.authorization}}.";
  const { harness, postHook } = await startTestGateway({
    mappings: [{ match: { path: "/git/push" }, sessionKey: "hook:git", messageTemplate }],
  });
  const postPushEvent = () =>
    postHook(
      "git/push/?repo=tide",
      { commits: [{ text: "{{now}} $&" }], size: 0 },
      { "x-event": "push", "idempotency-key": "1" },
    );
  const firstResponse = await postPushEvent();
  expect([firstResponse, await postPushEvent()]).toMatchObject([
    { status: 200, sessionKey: "agent:main:hook:git" },
    firstResponse,
  ]);
  expect(harness.model.requests).toHaveLength(1);
  expect(getPromptText(harness.getLastRequest())).toMatch(/came from outside.*\\npush tide \{\{now\}\} \$& 0\.\\n/);
});

test("a mapping renders a large integer with its original digits", async () => {
  const { harness, postHook } = await startTestGateway({
    mappings: [{ match: { path: "order" }, messageTemplate: "{{order.id}} {{order}}" }],
  });
  await postHook("order", { order: { id: JSON.rawJSON("9007199254740993") } });
  expect(getPromptText(harness.getLastRequest())).toMatch(/9007199254740993 .*id.*:9007199254740993/);
});

test("the first matching mapping applies, and an unmatched request is rejected", async () => {
  const { harness, postHook } = await startTestGateway({
    mappings: [
      { match: { source: "door" }, action: "wake", wakeMode: "next-heartbeat", textTemplate: "{{who}}" },
      { match: { path: "mail" }, sessionKey: "{{box}}", messageTemplate: "Mail" },
    ],
    allowRequestSessionKey: true,
  });
  expect(await postHook("mail", { source: "door", who: "Ann rang" })).toEqual({
    status: 200,
    ok: true,
    mode: "next-heartbeat",
  });
  expect(await postHook("mail", { box: "hook:1" })).toMatchObject({ sessionKey: "agent:main:hook:1" });
  expect(await postHook("agent", { message: "As ever" })).toMatchObject({ status: 200 });
  const errorResponses = [
    await postHook("mail", { box: "main" }),
    await postHook("mail", { source: "door" }),
    await postHook("other", {}),
    await postHook("mail", {}, { authorization: "Bearer gateway-token" }),
  ];
  expect(errorResponses.map(({ status }) => status)).toEqual([400, 400, 404, 401]);
  await harness.sendAndWait("Hello.");
  expect(getPromptText(harness.getLastRequest())).toMatch(/came from outside.*Ann rang/);
});
