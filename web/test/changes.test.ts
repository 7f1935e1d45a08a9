import { expect, test } from "vitest";
import { repeatWord } from "../../test/support/harness.ts";
import { createLongSessionFiles, expectAccessible, finishStream, openPage, writeDeltas } from "./harness.ts";

test("a resumed session renders identically live, after a reload and from search, and Back restores the search", async () => {
  const { page, openView, sendMessage, getMessageTexts, gateway } = await openPage();
  await sendMessage("main", "apple");
  await openView("conversation");
  for (const message of ["/new", "banana", "/new", "cherry"]) await sendMessage("main", message);
  await page.getByText("re: cherry").first().waitFor();
  await sendMessage("main", "/resume");
  await gateway.call("sessions.patch", { key: "main", label: "Fruit" });
  const getRowSummary = async () =>
    (await page.locator(".row").allInnerTexts()).map((row) => row.split(/[:\n]/)[0]).join(" ");
  const expectedRows = "apple re Reset cherry re Reset banana re";
  await expect.poll(getRowSummary).toBe(expectedRows);
  await page.reload();
  await expect.poll(getRowSummary).toBe(expectedRows);
  await expect.poll(() => page.title()).toBe("Fruit · Tidemark");

  await openView("sessions");
  await page.getByRole("searchbox").fill("banana");
  await page.getByRole("link", { name: /^Fruit · user/ }).click();
  await page.locator(".highlighted .seen-whole").waitFor();
  await expect.poll(async () => (await getMessageTexts()).at(-1)).toBe("re: banana");
  await page.goBack();
  await page.getByRole("link", { name: /^Fruit · user/ }).waitFor();
});

test("a command reply persists across another client's turn, and deleting the session clears all messages", async () => {
  const { page, openView, sendMessage, submitMessage, getMessageTexts, gateway } = await openPage();
  await openView("conversation", "agent:main:trip");
  await submitMessage("/status");
  await page.locator(".live pre").waitFor();
  await sendMessage("trip", "Meanwhile");
  await page.locator(".row").getByText("re: Meanwhile").waitFor();
  expect(await page.locator(".live pre").count()).toBe(1);

  await submitMessage("Secret");
  await page.locator(".row").getByText("re: Secret").waitFor();
  await gateway.call("sessions.delete", { key: "trip" });
  await expect.poll(getMessageTexts).toEqual([]);
});

test("a streaming reply is restored after a reload", async () => {
  let pendingResponse;
  const generateReply = ({ response }) => {
    pendingResponse = response;
    writeDeltas(response, { content: "So far" });
  };
  const { page, openView, submitMessage, getMessageTexts } = await openPage({ generateReply });
  await openView("conversation");
  await submitMessage("Go");
  await page.getByText("So far").waitFor();
  await page.reload();
  await expect.poll(getMessageTexts).toEqual(["Go", "So far"]);
  await openView("sessions");
  await page.reload();
  await page.getByText("running").waitFor();
  await openView("conversation");
  await expect.poll(getMessageTexts).toEqual(["Go", "So far"]);
  finishStream(pendingResponse, "stop", { content: ", so good" });
  await expect.poll(getMessageTexts).toEqual(["Go", "So far, so good"]);
  await page.locator(".live").waitFor({ state: "detached" });
});

test("forward pagination continues from an earlier session into the next one", async () => {
  const { page, sendMessage, getMessageTexts, getButton } = await openPage({ files: createLongSessionFiles(104) });
  for (const message of ["/new", "/new"]) await sendMessage("main", message);
  const prompts = Array.from({ length: 35 }, (_, index) => `Ask ${index}`);
  for (const message of [...prompts, "/new", "Last"]) await sendMessage("main", message);
  await page.getByRole("searchbox").fill("lantern");
  await page.getByRole("link", { name: /lantern is green/ }).click();
  for (const expectedLastText of ["Line 103", "re: Ask 29", "re: Ask 34"]) {
    await expect.poll(async () => (await getMessageTexts()).at(-1)).toBe(expectedLastText);
    await getButton("Show later messages").click();
  }
  const expectedTexts = [...prompts, "Last"].flatMap((text) => [text, `re: ${text}`]);
  await expect
    .poll(async () => (await getMessageTexts()).slice(-expectedTexts.length - 1))
    .toEqual(["Line 103", ...expectedTexts]);
  expect(await page.getByText("a new session began here").count()).toBe(2);
  expect(await getButton("Show later messages").count()).toBe(0);
});

test("a rejected pin retains its text in the dialog, and an edited pin retains its index", async () => {
  const { page, openView, gateway, getButton } = await openPage();
  for (const pinText of ["First", "Second"]) await gateway.call("sessions.pins", { key: "main", add: pinText });
  await openView("context");
  await getButton("Change pin 1").click();
  await page.locator("#dialog-input").fill(repeatWord(5000).trim());
  await getButton("Save").click();
  await page.getByRole("dialog").getByRole("alert").waitFor();
  expect(await page.locator("#dialog-input").inputValue()).toBe(repeatWord(5000).trim());
  await page.locator("#dialog-input").fill("Changed");
  await getButton("Save").click();
  await expect.poll(() => page.locator(".pins").innerText()).toMatch(/^Changed\s+Second\s*$/);
});

test("the context bar keeps the window's scale on overflow, and omits the threshold of a disabled flush", async () => {
  const { page, openView } = await openPage({ files: createLongSessionFiles(4000) });
  await openView("context");
  await page.getByText("more than fits").waitFor();
  const getWidth = async (selector) => (await page.locator(selector).boundingBox()).width;
  const systemTokens = Number.parseInt(
    (await page.locator(".parts .part-system").getAttribute("title")).split(": ")[1],
    10,
  );
  expect((await getWidth(".parts .part-system")) / (await getWidth(".parts"))).toBeCloseTo(systemTokens / 16_000, 2);
  expect(await page.locator(".threshold").allInnerTexts()).toEqual(["Compaction at 12k"]);
  await expectAccessible(page, "overfull");
});

test("a session can be created for another agent, and sign-out propagates to every tab", async () => {
  const agents = { defaults: { model: "mock/mock" }, list: [{ id: "main" }, { id: "work" }] };
  const { page, getButton, server, gateway } = await openPage({ config: { agents } });
  await getButton("New").click();
  await page.getByLabel("Agent").selectOption("work");
  await expectAccessible(page, "new-session");
  await getButton("Create").click();
  await page.getByText("Nothing has been said yet").waitFor();
  expect((await gateway.call("sessions.list", {})).sessions).toMatchObject([{ agentId: "work" }]);

  const otherPage = await page.context().newPage();
  await otherPage.goto(server.url);
  await otherPage.getByRole("table").waitFor();
  await getButton("Sign out").click();
  await otherPage.getByLabel("Gateway token").waitFor();
});

test("a history split across transcripts renders as one, and search finds entries in the first transcript", async () => {
  const compaction = { truncateAfterCompaction: true, memoryFlush: { enabled: false } };
  const { page, openView, sendMessage } = await openPage({
    config: { agents: { defaults: { model: "mock/mock", compaction } } },
  });
  await openView("conversation");
  for (const fruit of ["apple", "pear"]) {
    await sendMessage("main", `${fruit} ${repeatWord(900)}`);
    await sendMessage("main", "/compact");
  }
  await sendMessage("main", "plum");
  const getRowSummary = async () =>
    (await page.locator(".row").allInnerTexts()).map((row) => row.split(/\W/)[0]).join(" ");
  const expectedRows = "apple re Compacted pear re Compacted plum re";
  await expect.poll(getRowSummary).toBe(expectedRows);
  await page.reload();
  await expect.poll(getRowSummary).toBe(expectedRows);
  await openView("sessions");
  await page.getByRole("searchbox").fill("apple");
  await page.getByRole("link", { name: /main · user/ }).click();
  await page.locator(".highlighted .seen-none").waitFor();
  await openView("context");
  await expect.poll(() => page.locator(".compaction").count()).toBe(2);
});
