import { afterEach, expect, test, vi } from "vitest";
import { formatTime } from "./format-message.ts";

afterEach(() => vi.unstubAllEnvs());

test.each([
  ["Europe/Berlin", Date.UTC(2026, 2, 29, 0, 59), "2026-03-29 01:59"],
  ["Europe/Berlin", Date.UTC(2026, 2, 29, 1, 0), "2026-03-29 03:00"],
  ["Asia/Kathmandu", Date.UTC(2025, 11, 31, 18, 15), "2026-01-01 00:00"],
  ["America/St_Johns", Date.UTC(2026, 0, 1, 0, 0, 59), "2025-12-31 20:30"],
  // Other programs' transcripts can contain any value as a timestamp.
  ["UTC", "2026-05-04T03:02:01Z", "2026-05-04 03:02"],
  ["UTC", 1.7e15, "55840-11-08 22:13"],
  ["UTC", undefined, "1970-01-01 00:00"],
  ["UTC", 1e18, "no date"],
])("formatTime in zone %s formats %s as %s", (timeZone, time, expectedText) => {
  vi.stubEnv("TZ", timeZone);
  expect(formatTime(time)).toBe(expectedText);
});
