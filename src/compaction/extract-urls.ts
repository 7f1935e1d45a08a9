import { LinkifyIt } from "linkify-it";
import { UNSPACED_SCRIPTS } from "./scripts.ts";

const MAX_URL_LENGTH = 2000;
const linkify = new LinkifyIt({ urlAuth: true });

/**
 * Text that starts like a URL, up to a character that JSON, Markdown or CJK punctuation puts after one. linkify-it
 * finds the exact end, but by itself knows few schemes and finds no URL that touches a word or a backtick.
 */
const URL_CANDIDATE_PATTERN =
  /(?<![a-z\d])((?:jdbc:)?[a-z][a-z\d+]{1,15}:\/\/|(?<![.@/\\_À-ɏ-])(?=www\.|(?:[a-z\d-]{2,63}\.){1,4}[a-z]{2,3}\/))((?:(?!\]\(|[,;][a-z]{2,8}:\/\/)[^\s"<>`|\\“”‘’«»…—、。，；：！？（）「」『』【】《》]){1,2001})/gi;
/** Unspaced text after an ASCII letter or digit. It is either part of the URL or the rest of the sentence. */
const ATTACHED_TEXT_PATTERN = new RegExp(
  String.raw`(?<=[A-Za-z\d\)])(?!(?<=\d)[年月日년월일])[${UNSPACED_SCRIPTS}][^\/=]*$`,
  "v",
);
const UNSPACED_PATTERN = new RegExp(`[${UNSPACED_SCRIPTS}]`, "v");

/** Returns the URLs in `text`, and `text` without them. */
export function extractUrls(text: string): { urls: string[]; remainder: string } {
  const urls: string[] = [];
  let remainder = "";
  let copiedLength = 0;
  const pattern = new RegExp(URL_CANDIDATE_PATTERN);
  for (let match = pattern.exec(text); match; match = pattern.exec(text)) {
    const [candidate, scheme = "", address = ""] = match;
    if (address.length > MAX_URL_LENGTH) continue;
    const precedingText = text.slice(Math.max(0, match.index - 3), match.index);
    const variants = findUrlVariants(address, precedingText).map((variant) => scheme + variant);
    urls.push(...variants);
    remainder += `${text.slice(copiedLength, match.index)}\n`;
    copiedLength = match.index + (variants[0] ?? candidate).length;
    // A second URL can follow in the same candidate.
    pattern.lastIndex = copiedLength;
  }
  return { urls, remainder: remainder + text.slice(copiedLength) };
}

/** Returns the URL at the start of `address`. If its end is ambiguous, returns the shorter and the longer variant. */
function findUrlVariants(address: string, precedingText: string): string[] {
  const nextUrlIndex = address.search(/(?<=\P{ASCII})https?:\/\//u);
  const firstAddress = nextUrlIndex < 0 ? address : address.slice(0, nextUrlIndex);
  const host = firstAddress.split(/[/?#]/, 1)[0] ?? "";
  const hostEndIndex = host.search(ATTACHED_TEXT_PATTERN);
  const isHostOnly = hostEndIndex >= 0 && !host.slice(hostEndIndex).includes(".");
  const fullUrl = matchUrl(isHostOnly ? host.slice(0, hostEndIndex) : firstAddress, precedingText);
  const endIndex = fullUrl.search(ATTACHED_TEXT_PATTERN);
  if (endIndex < 0 || /\.[a-z\d]{2,5}$/i.test(fullUrl)) return fullUrl ? [fullUrl] : [];
  const shortUrl = fullUrl.slice(0, endIndex);
  const isAmbiguous =
    UNSPACED_PATTERN.test(shortUrl) || !UNSPACED_PATTERN.test(precedingText.slice(-1)) || /\/wiki\//.test(shortUrl);
  return isAmbiguous ? [shortUrl, fullUrl] : [shortUrl];
}

function matchUrl(address: string, precedingText: string): string {
  // Bucket and container names can have underscores, and a file URL has no host. linkify-it accepts neither.
  const prefix = address.startsWith("/") ? "http://host" : "http://";
  const probe = prefix + address.replace(/^[^/]+/, (host) => host.replace(/_(?=[a-z\d])/gi, "x"));
  const url = address.slice(0, Math.max(0, (linkify.matchAtStart(probe)?.lastIndex ?? 0) - prefix.length));
  const emphasis = /[*_~]+$/.exec(precedingText)?.[0];
  const endIndex = emphasis ? url.lastIndexOf(emphasis) : -1;
  return endIndex >= 0 && !/[\p{L}\p{N}]/u.test(url.slice(endIndex))
    ? url.slice(0, endIndex)
    : url.replace(/\*\*$/, "");
}
