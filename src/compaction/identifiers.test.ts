import "../../test/support/skip-syncs.ts";
import { expect, test } from "vitest";
import { createHarness, repeatWord } from "../../test/support/harness.ts";
import { getContentText } from "../transcript/message.ts";
import { extractIdentifiers } from "./identifiers.ts";

const IDENTIFIERS = String.raw`
#48213 | #7 | PROJ-7 | ЗАК-1042 | INC0012345 | 90817263 | 48213 | 112-4839201-7766554 | INV-2027/0042 | acme/shop#91 | QK7ZPD | LH400
1Z999AA10123456784 | ann_lee_1234 | CVE-2027-12345 | 978-3-16-148410-0 | 4111 1111 1111 1111 | ticket 482
LH 441 | U2 8734 | ORD 58214 | ISO 27001 | SW1A 1AA | M1 1AE | K1A 0B1 | D02 X285 | 1012 AB | B-MW 1234 | AB12 CDE | MH 12 AB 4321 | AB 123 CD
52.5200,13.4050 | -33.8688, 151.2093 | 40.7128° N, 74.0060° W | 48°51′24″N 2°21′08″E | Q3 Budget.xlsx
10.0.12.7 | 10.0.12.71:8443 | 192.168.0.0/16 | 2001:db8::8a2e:370:7334 | [2001:db8::1]:443 | fe80::1%eth0 | 2001:db8::/32 | ::1
00:1A:2B:3C:4D:5E | 00-1a-2b-3c-4d-5e | db.internal:5432 | localhost:3000 | api.example.com | nginx:1.25.3
415-555-0134 | (415) 555-0135 | +1 (415) 555-0136 | +49 30 901820 | +44 (0)20 7946 0958 | 030/901820 | 06 12 34 56 78 | 138 0013 8000
+14155550137 | 090-1234-5678 | 415.555.0138 | 1-800-555-0199 | 8 (495) 123-45-67 | ０３－１２３４－５６７８
DE89 3704 0044 0532 0130 00 | GB29NWBK60161331926819 | FR14 2004 1010 0505 0001 3M02 606
v2.14.3 | 1.0.0-rc.1+build.5 | 3.12 | react@19.1.0 | @scope/pkg@1.2.3 | 3c585b3 | 7f682532-2a5e-4971-9903-25a685410e70
550e8400-1234-4716-8446-655440000000 | sha256:9f86d081884c7d659a2feaa0c55ad015 | arn:aws:iam::123456789012:role/Admin
müller@example.de | O'Brien+tag@Example.CO.UK | иван@пример.рф | git@github.com:acme/shop.git | @anna_k | @ann@mastodon.social | #general
Report.PDF | Übersicht.xlsx | Отчёт_2027.docx | रिपोर्ट.pdf | a.ts | backup.tar.gz | .env.local | scan (2).pdf | 2027-01-08-notes.md
/etc/nginx/nginx.conf | ~/notes/todo | ./src/b.ts | app/[id]/page.tsx | /var/log/app | /Users/me/Application Support/x.db
C:\Users\me\new.txt | C:\Program Files (x86)\App\run.exe | \\server\share\team | /home/张三/报告.pdf
2027-01-08 | 2027-01-09T14:30:00+01:00 | 08.01.2027 | 1/8/2027 | March 3rd, 2027 | 3. März 2027 | 2027年1月8日 | 14:30 | 3pm
$1,299.50 | 1.299,50 € | CHF 1'200 | 4500円 | 12 500 EUR
https://en.wikipedia.org/wiki/Mercury_(planet) | https://example.org/a?b[]=c&d=1#e | http://[::1]:8080/x | s3://my_bucket/key.csv
postgres://app@db:5432/main | file:///tmp/a.html | www.example.net/a | https://example.io | youtu.be/a?t=1 | ../a/b | D:\Tax\form 12 b.pdf`
  .trim()
  .split(/ \| |\n/);

const CONTEXTS = {
  prose: (identifier) => `It is ${identifier}. And then?`,
  parentheses: (identifier) => `Yes (see ${identifier}), thanks`,
  Chinese: (identifier) => `请查看${identifier}然后告诉我。`,
  Japanese: (identifier) => `これは${identifier}です。`,
  Thai: (identifier) => `กรุณาดู${identifier}ครับ`,
  bold: (identifier) => `- **${identifier}**: done`,
  code: (identifier) => `|\`${identifier}\`|x|`,
  link: (identifier) => `[here](${identifier}).`,
  JSON: (identifier) => JSON.stringify({ a: identifier, b: "x" }),
  "nested JSON": (identifier) => JSON.stringify({ body: JSON.stringify({ log: `first\n${identifier}\nlast` }) }),
};

test.each(Object.entries(CONTEXTS))("identifiers in %s are extracted whole", (name, embedIdentifier) => {
  // In unspaced text the start of a file name is unknown, so the preceding words may be included.
  const isUnspaced = ["Chinese", "Japanese", "Thai"].includes(name);
  const failures = IDENTIFIERS.map((expected) => [expected, [...extractIdentifiers(embedIdentifier(expected))]]).filter(
    ([expected, actual]) =>
      !actual.some(
        (identifier) =>
          identifier === expected || (isUnspaced && /\.[a-z]+$/i.test(identifier) && identifier.endsWith(expected)),
      ),
  );
  expect(failures.map((failure) => JSON.stringify(failure))).toEqual([]);
});

test.each([
  ["Edit ./src/a.ts:12:3 or main.py:1234.", ["./src/a.ts", "main.py"]],
  ["this.sessionStore.get_row(MAX_SIZE) in README.md", ["sessionStore", "get_row", "MAX_SIZE", "README.md"]],
  [String.raw`{"to":"m\u00fcller@example.de","url":"https:\/\/a.org\/b"}`, ["https://a.org/b", "müller@example.de"]],
  ["看https://a.org/x和https://b.org/y吧", ["https://a.org/x", "https://b.org/y"]],
  ["https://ja.wikipedia.org/wiki/東京 用户@例子.中国", ["https://ja.wikipedia.org/wiki/東京", "用户@例子.中国"]],
  ['Open "Q3 sales report.pdf"', ["Q3 sales report.pdf", "report.pdf"]],
  ["I got 12 of 300 in May, OK? A 20 minute break. Weights: 0.123, 0.456, 0.789", ["0.123", "0.456", "0.789"]],
  ["Open Report.pdf (see notes.md) or run `cat main.py`", ["Report.pdf", "notes.md", "main.py"]],
  ["In 1999 and/or later, 3 of 12 took 1500ms. Well... That's utf8, e.g. Übung, a 24/7 well-known U.S. thing.", []],
  ["今天天气很好，我们3个人去公园和/或商店。วันนี้อากาศดี", []],
])("the identifiers in %s", (text, expected) => {
  expect([...new Set(extractIdentifiers(text))]).toEqual(expected);
});

test.each([
  ["„", "mein alter Vertrag.pdf", "“"],
  ["‘", "Ann's notes, part 2 [final].docx", "’"],
  ["《", "年度 报告.pdf", "》"],
  ["`", "Meeting notes.md", "`"],
  ["**", "Tax return 2026.pdf", "**"],
  ["[", "Floor plan v2.png", "](x)"],
  ["| ", "Price list.csv", " |"],
  ["see ", "Annual Report 2026.pdf", " today"],
])("the file name in %s%s%s is extracted whole", (prefix, expected, suffix) => {
  expect([...extractIdentifiers(prefix + expected + suffix)]).toContain(expected);
});

// A quadratic scan of any of these inputs would exceed the test timeout.
test.each([
  "a",
  "1 ",
  "1.",
  "a@",
  "a:",
  "/a A",
  '"\\',
  '"a ',
  "http://",
  "http://a.b/(",
  "中",
  "中a.",
  "\u0301",
  "0-",
  "(A1 ",
  "a Bc ",
  "_",
  ".",
])("a long repetition of %j is scanned", (unit) => {
  expect([...extractIdentifiers(`${unit.repeat(200_000 / unit.length)}\nPROJ-7`)].at(-1)).toBe("PROJ-7");
});

async function compactAndGetPrompt(harness) {
  expect((await harness.sendAndWait("/compact")).text).toMatch(/^Compacted/);
  await harness.sendAndWait("Go on.");
  return harness
    .getLastRequest()
    .messages.map(({ content }) => getContentText(content))
    .join("\n");
}

test("every identifier is in the request after two compactions whose summaries have none", async () => {
  const harness = await createHarness({ script: () => "ok" });
  await harness.sendAndWait(`${repeatWord(3000)} ${IDENTIFIERS.join(" and ")}`);
  await compactAndGetPrompt(harness);
  await harness.sendAndWait(repeatWord(3000));
  const preservedIds = new Set((await compactAndGetPrompt(harness)).match(/^Others: (.*)/m)[1].match(/`[^`]+`|\S+/g));
  expect(IDENTIFIERS.filter((expected) => !preservedIds.has(expected) && !preservedIds.has(`\`${expected}\``))).toEqual(
    [],
  );
});

test("timestamps and amounts do not displace references", async () => {
  const harness = await createHarness({ window: 16_000, script: () => "ok" });
  await harness.sendAndWait(`${repeatWord(300)} PROJ-7, PROJ-71 and 10.0.12.7`);
  await harness.sendAndWait(
    Array.from({ length: 900 }, (_, index) => `$${index}.50 at ${index % 24}:${10 + (index % 49)}`).join("\n"),
  );
  const preservedIds = (await compactAndGetPrompt(harness)).match(/^Others: (.*)/m)[1].split(" ");
  expect(preservedIds).toEqual(expect.arrayContaining(["PROJ-7", "PROJ-71", "10.0.12.7"]));
});
