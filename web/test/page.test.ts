import { readdirSync, readFileSync } from "node:fs";
import { gzipSync } from "node:zlib";
import sharp from "sharp";
import { expect, test } from "vitest";
import { getSignInLink } from "../../test/support/browser.ts";
import { repeatWord } from "../../test/support/harness.ts";
import { toJsonl } from "../../test/support/jsonl.ts";
import { TOKEN } from "../../test/support/processes.ts";
import { createLongSessionFiles, expectAccessible, finishStream, openPage, writeDeltas } from "./harness.ts";

const MAIN_KEY = "agent:main:main";
const createToolCallDelta = (name, args) => ({
  tool_calls: [{ index: 0, id: "c1", type: "function", function: { name, arguments: JSON.stringify(args) } }],
});

test("first run: a sign-in link works once, and the page reports that no model is connected", async () => {
  const { page, server, browser, submitMessage, getMessageTexts, getButton } = await openPage({ isOffline: true });
  expect(page.url()).toBe(`${server.url}/`);
  expect(server.output() + (await page.evaluate("JSON.stringify(localStorage)"))).not.toContain(TOKEN);
  await page.getByText("Use a local server").waitFor();
  await expectAccessible(page, "first-run");
  await page.getByRole("link", { name: "Start the main conversation" }).click();
  await submitMessage("Hello");
  await expect.poll(getMessageTexts).toEqual(["Hello", expect.stringContaining("language model")]);

  const otherPage = await browser.newPage();
  await otherPage.goto(getSignInLink(server));
  await otherPage.getByText("A link works only once").waitFor();
  await expectAccessible(otherPage, "sign-in");
  await otherPage.getByLabel("Gateway token").fill(TOKEN);
  await otherPage.keyboard.press("Enter");
  await otherPage.getByRole("table").waitFor();
  await otherPage.close();
  await getButton("Sign out").click();
  await page.getByLabel("Gateway token").waitFor();
});

test("sessions: the list updates live, and a session can be created, renamed, forked, exported, reset and deleted", async () => {
  const { page, sendMessage, getButton, getMessageTexts, gateway } = await openPage();
  const getSessionNames = () => page.locator("td.name a").allInnerTexts();
  for (const key of ["main", "telegram:group:-100", "trip"]) await sendMessage(key, `Hello from ${key}`);
  await expect.poll(getSessionNames).toEqual(["trip", "telegram:group:-100", "main"]);
  await expectAccessible(page, "sessions");
  const clickSessionAction = async (session, action) => {
    await page.getByRole("button", { name: new RegExp(`^Actions for ${session}$`) }).click();
    await getButton(action).click();
  };
  const clickDialogButton = (action) => page.getByRole("dialog").getByRole("button", { name: action }).click();

  await clickSessionAction("trip", "Rename");
  await page.keyboard.type("Holiday");
  await expectAccessible(page, "dialog");
  await page.keyboard.press("Enter");
  await page.getByRole("searchbox").fill("holi");
  await expect.poll(getSessionNames).toEqual(["Holiday"]);
  const [download] = await Promise.all([page.waitForEvent("download"), clickSessionAction("Holiday", "Export")]);
  expect(readFileSync(await download.path(), "utf8")).toContain("Hello from trip");

  await clickSessionAction("Holiday", "Fork");
  await expect.poll(getMessageTexts).toEqual(["Hello from trip", "re: Hello from trip"]);
  await clickSessionAction("trip:thread.*", "Reset");
  await clickDialogButton("Reset");
  await page.getByText("a new session began here").waitFor();
  await clickSessionAction("trip:thread.*", "Delete");
  await clickDialogButton("Cancel");
  await clickSessionAction("trip:thread.*", "Delete");
  await clickDialogButton("Delete");
  await getButton("New").click();
  await page.getByRole("dialog").waitFor();
  await page.keyboard.type("Fresh");
  await page.keyboard.press("Enter");
  await page.getByText("Nothing has been said yet").waitFor();
  expect((await gateway.call("sessions.list", {})).totalCount).toBe(4);
});

test("search jumps to a distant message, and scrolling loads the pages around it", async () => {
  const { page, getMessageTexts, getButton } = await openPage({ files: createLongSessionFiles(400) });
  await page.getByRole("searchbox").fill("lantern");
  await page.getByRole("link", { name: /lantern is green/ }).waitFor();
  await expectAccessible(page, "search");
  await page.getByRole("link", { name: /lantern is green/ }).click();
  const getHighlightTop = () => page.locator(".highlighted").evaluate((row) => row.getBoundingClientRect().top);
  await expect.poll(async () => Math.abs((await getHighlightTop()) - 400)).toBeLessThan(100);
  await getButton("Show later messages").click();
  await expect.poll(async () => (await getMessageTexts()).at(-1)).toBe("Line 140");

  await page.getByRole("link", { name: "Jump to the latest" }).click();
  await expect.poll(async () => (await getMessageTexts()).at(-1)).toBe("Line 399");
  await expect
    .poll(
      async () => (
        await page.locator(".conversation").evaluate((element) => element.scrollBy(0, -1e6)),
        (await getMessageTexts())[0]
      ),
    )
    .toBe("Line 0");
  expect(await getMessageTexts()).toHaveLength(400);
});

test("conversation: streaming, collapsed tool steps, commands, images, event markers and settings", async () => {
  let pendingResponse;
  const generateReply = ({ text, response }) => {
    if (text.includes("Plan"))
      return finishStream(
        response,
        "tool_calls",
        { reasoning_content: "The tide table will say." },
        createToolCallDelta("list", {}),
      );
    if (text.includes("quiet")) return "NO_REPLY";
    if (!/folder|slow/.test(text)) return "Noted.";
    pendingResponse = response;
    writeDeltas(response, { content: "Leave at **07:40** sharp" });
  };
  const { page, openView, submitMessage, getMessageTexts, getButton, gateway } = await openPage({ generateReply });
  await openView("conversation");
  await submitMessage(`The old log. ${repeatWord(900)}`);
  await page.getByText("Noted.").first().waitFor();
  await page.keyboard.type("/comp");
  await page.getByRole("option", { name: /compact/ }).waitFor();
  await expectAccessible(page, "commands");
  await page.keyboard.press("Tab");
  await page.keyboard.press("Enter");
  await page.getByRole("link", { name: /Compacted/ }).waitFor();
  await expect.poll(() => page.locator(".seen-none").count()).toBe(2);

  await submitMessage("Be quiet.");
  await page.getByText("chose to stay silent").waitFor();
  await submitMessage("/undo");
  await page.getByText("Branched here").waitFor();
  await submitMessage("Plan tomorrow's crossing.");
  await page.locator(".live strong", { hasText: "07:40" }).waitFor();
  finishStream(pendingResponse, "stop", {
    content: ":\n\n| Leg | Miles |\n|---|--:|\n| Out | 12 |\n| Back | 14 |\n\n- Check the `bilge` pump",
  });
  await page.locator(".row").getByRole("cell", { name: "14" }).waitFor();
  await page.getByText("Reasoning").click();
  await page.locator("pre", { hasText: "The tide table will say." }).waitFor();

  const buffer = await sharp({ create: { width: 120, height: 60, channels: 3, background: "teal" } })
    .png()
    .toBuffer();
  await page.locator("[type=file]").setInputFiles({ name: "a.png", mimeType: "image/png", buffer });
  await page.getByAltText("Attachment 1").waitFor();
  await submitMessage("A picture.");
  await expect.poll(() => page.locator(".row img").evaluate((image) => image.naturalWidth)).toBe(120);
  await expectAccessible(page, "conversation");

  await submitMessage("Be slow.");
  await page.locator(".live strong").waitFor();
  await getButton("Stop").click();
  await page.getByText("· stopped").waitFor();
  expect((await getMessageTexts()).slice(-2)).toEqual(["Be slow.", "Leave at 07:40 sharp"]);

  await getButton("Settings").click();
  await page.getByLabel("Thinking").selectOption("high");
  await page.getByLabel("Model").selectOption("offline/offline");
  await expect
    .poll(async () => (await gateway.call("sessions.describe", { key: MAIN_KEY })).session)
    .toMatchObject({ thinkingLevel: "high", model: "offline" });
  await expectAccessible(page, "settings");
});

test("after SIGKILL during a streamed reply, no message is duplicated or lost", async () => {
  let callCount = 0;
  const { page, server, restartGateway, openView, submitMessage, getMessageTexts } = await openPage({
    generateReply: ({ text, response }) =>
      callCount++ === 0 ? writeDeltas(response, { content: "Half of" }) : `re: ${text}`,
  });
  await openView("conversation");
  await submitMessage("one");
  await page.getByText("Half of").waitFor();
  await submitMessage("two");
  await page.getByText("Waiting for its turn").waitFor();
  await server.stop("SIGKILL");
  await page.getByText("Reconnecting").waitFor();
  await submitMessage("three");
  await expectAccessible(page, "reconnecting");
  await restartGateway();
  const expectedTexts = ["one", "two", "three"].flatMap((text) => [text, `re: ${text}`]);
  await expect.poll(getMessageTexts).toEqual(expectedTexts);
  await page.reload();
  await expect.poll(getMessageTexts).toEqual(expectedTexts);
});

test("context: the window, a compaction and a fork from before it, pins and notes", async () => {
  const { page, sendMessage, openView, getButton, gateway, getMessageTexts } = await openPage({
    files: { "workspace/MEMORY.md": "- Sails on Sundays" },
  });
  for (const text of ["Never use metres.", repeatWord(3000), repeatWord(3000)]) await sendMessage("main", text);
  await openView("context");
  await getButton("Compact now").click();
  await page.getByRole("link", { name: "6 messages" }).waitFor();
  await page.locator(".part-carried", { hasText: "Never use metres." }).waitFor();
  await page.getByRole("region", { name: "Memory notes" }).getByText("Sails on Sundays").waitFor();
  for (const [action, text] of [
    ["Add a pin", "Be brief."],
    ["Change pin 1", "Be kind."],
  ]) {
    await getButton(action).click();
    await page.keyboard.type(text);
    await getButton("Save").click();
    await expect.poll(async () => (await gateway.call("sessions.pins", { key: MAIN_KEY })).pins).toEqual([{ text }]);
    await page.locator(".pins", { hasText: text }).waitFor();
  }
  await expectAccessible(page, "context");
  await getButton("Remove pin 1").click();
  await page.getByText("Nothing is pinned").waitFor();
  await getButton("Fork from before it").click();
  await expect.poll(getMessageTexts).toHaveLength(6);
  expect(await page.locator(".seen-none").count()).toBe(0);
});

test("housekeeping: a job runs, spending is shown, and a cleanup is previewed and applied", async () => {
  const rows = { "agent:main:old": { sessionId: "old", updatedAt: 1 } };
  const files = {
    "agents/main/sessions/sessions.json": JSON.stringify(rows),
    "agents/main/sessions/old.jsonl": toJsonl([{ type: "session", version: 3, id: "old" }]),
  };
  const { page, gateway, openView, getButton } = await openPage({ files });
  await gateway.call("cron.add", {
    name: "Tide report",
    schedule: { kind: "every", everyMs: 86_400_000 },
    payload: { kind: "agentTurn", message: "Report the tides." },
    delivery: { mode: "none" },
  });
  await openView("housekeeping");
  await getButton("Run now").click();
  await page.getByRole("list", { name: "Runs" }).getByText("re: ").waitFor();
  await getButton("Pause").click();
  await getButton("Resume").waitFor();
  await page.getByText("cron: 1 call").first().waitFor();
  await page.getByText("agent:main:old").waitFor();
  await expectAccessible(page, "housekeeping");
  await getButton("Apply cleanup").click();
  await getButton("Apply").click();
  await page.getByText("Done: 1 session removed").waitFor();
  expect((await gateway.call("sessions.describe", { key: "old" })).session).toBeNull();
});

test("markup in a message, label, tool result or summary stays text, and no remote image is loaded", async () => {
  const markup = "<img id=evil src=x onerror=alert(1)><script id=evil>alert(2)</script>";
  const reply = `${markup}\n\n![a chart](http://127.0.0.1:9/a.png) [click](javascript:alert(3))`;
  const generateReply = ({ body, response }) =>
    body.messages.at(-1).role === "tool"
      ? reply
      : finishStream(response, "tool_calls", createToolCallDelta("read", { path: "a.txt" }));
  const { page, sendMessage, openView, gateway, server } = await openPage({
    generateReply,
    summary: reply,
    files: { "workspace/a.txt": markup },
  });
  await sendMessage("main", `${markup} ${repeatWord(2000)}`);
  await gateway.call("sessions.patch", { key: MAIN_KEY, label: markup });
  await gateway.call("sessions.compact", { key: MAIN_KEY });
  const expectEscapedMarkup = async (minCount) => {
    await expect
      .poll(async () => (await page.locator("main").innerText()).split("<img id=evil").length - 1)
      .toBeGreaterThanOrEqual(minCount);
    expect(await page.locator("#evil, main img, [href^=javascript]").count()).toBe(0);
  };
  await expectEscapedMarkup(1);
  await openView("conversation");
  await expectEscapedMarkup(4);
  await page.getByRole("link", { name: "Image, not loaded: a chart" }).waitFor();
  await openView("context");
  await expectEscapedMarkup(2);
  expect((await fetch(server.url)).headers.get("content-security-policy")).toMatch(
    /^default-src 'none'; script-src 'self';/,
  );
});

test("the script bundle is under 150 KB gzipped", () => {
  const scripts = readdirSync("dist/web/assets").filter((name) => name.endsWith(".js"));
  expect(scripts).toHaveLength(1);
  expect(gzipSync(readFileSync(`dist/web/assets/${scripts[0]}`)).length).toBeLessThan(150_000);
});
