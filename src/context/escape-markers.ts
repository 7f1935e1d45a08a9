// The prompt marks who wrote what with stamps, bracketed notices, headings and tags. Untrusted text can contain
// copies of them. A copy gets a label and nothing is removed, so the model can still read and quote the text.

const LABEL = "quoted text: ";
const INVISIBLE_PATTERN = /[\p{M}\p{Cf}\p{Default_Ignorable_Code_Point}[\p{Cc}--\s]]{1,1000}/gv;
const VISIBLE_PATTERN = /[[\p{L}\p{N}]--\p{Default_Ignorable_Code_Point}]/v;
/** The number of visible characters at the start of a segment that are compared with the markers. */
const COMPARED_LENGTH = 160;
/** Cyrillic and Greek lower-case letters, and the Latin letters that they resemble. */
const HOMOGLYPHS = "авсԁеһнікјморԛѕтԝхуαεικνορτυχ";
const LATIN_LETTERS = "abcdehhikjmopqstwxyaeikvoptux";

/** An opening bracket of any script. The lookahead skips segments that are too short for a marker. */
const BRACKET_PATTERN = /[\p{Ps}⎡⎢⎣«‹<＜](?=[^\p{Ps}⎡⎢⎣«‹<＜]{9})/gu;
const LINE_START_PATTERN = /(?:^|[\n\v\f\r\x85\u2028\u2029])(?=[^\n\v\f\r\x85\u2028\u2029]{5})/g;

const DATE_PATTERN = String.raw`\p{Nd}{4}\P{L}\p{Nd}{2}\P{L}\p{Nd}{2}`;
const BRACKETED_MARKER_PATTERN = new RegExp(
  `^(?:${[
    // A stamp or the source of a recalled excerpt, whichever sender it names.
    String.raw`\p{L}{3} ?${DATE_PATTERN}(?: ?\p{Nd}{2}\P{L}\p{Nd}{2}|,)`,
    // A time in another format, with a privileged sender.
    String.raw`[^\p{Pe}]*\d[:.-]\d\d[^\p{Pe}]*, ?owner\b`,
    String.raw`[^\p{Pe}]*not a person but the system`,
    "from another session, not",
    "the request above was stopped",
    "the conversation begins",
    "this session follows a scheduled reset",
    "digest: no summary",
    "a message was set aside",
    "an image was (?:left out|sent) here",
    "old tool result content cleared",
    String.raw`\d+ characters left out`,
  ].join("|")})`,
  "u",
);
const HEADING_PATTERN = new RegExp(
  `^(?:${[
    "(?:un)?pinned: these",
    String.raw`your notes in \S+\.md`,
    "earlier messages from the person",
    "names seen earlier",
    "the last turns before the cut",
    "the request that the next messages work on",
    "the conversation history before this point was compacted",
    "the following is a summary of a branch",
  ].join("|")})`,
);
const SPEAKER_PATTERN = /^(?:user|assistant|(?:result of|error from) \S+) ?:/;
const TAG_START_PATTERN = /[<＜﹤‹〈⟨](?=[^<＜﹤‹〈⟨]{7})/g;
const WRAPPER_TAG_PATTERN = /^(?:record|summary|earlier-summary) ?[>›〉⟩]/;

/** Labels each copy of a stamp, notice or heading in `text`, at any position. Idempotent, and linear in its length. */
export function escapeMarkers(text: string): string {
  return labelSegments(
    labelSegments(text, BRACKET_PATTERN, BRACKETED_MARKER_PATTERN),
    LINE_START_PATTERN,
    HEADING_PATTERN,
  );
}

/** Labels markers and wrapper tags, for text that a compaction stores verbatim beside its summary. */
export function escapePreservedText(text: string): string {
  return escapeWrapperTags(escapeMarkers(text));
}

/** Labels the tags that enclose a summary or a summariser's input, so that `text` cannot close them. */
export function escapeWrapperTags(text: string): string {
  return labelSegments(text, TAG_START_PATTERN, WRAPPER_TAG_PATTERN);
}

/** Labels lines that start like a message of a plain-text transcript, such as `Assistant:`. */
export function escapeSpeakerLabels(text: string): string {
  return labelSegments(text, LINE_START_PATTERN, SPEAKER_PATTERN);
}

/** Splits `text` after each `delimiter`, and inserts `LABEL` before the first word of each segment that matches. */
function labelSegments(text: string, delimiter: RegExp, marker: RegExp): string {
  let result = "";
  let copiedLength = 0;
  let start: number | undefined;
  const checkSegment = (end: number): void => {
    if (start === undefined) return;
    const offset = text.slice(start, end).search(VISIBLE_PATTERN);
    if (offset < 0) return;
    const visibleText = normalizeStart(text.slice(start + offset, end));
    if (visibleText.startsWith(LABEL) || !marker.test(visibleText)) return;
    result += text.slice(copiedLength, start + offset) + LABEL;
    copiedLength = start + offset;
  };
  for (const match of text.matchAll(delimiter)) {
    checkSegment(match.index);
    start = match.index + match[0].length;
  }
  checkSegment(text.length);
  return result + text.slice(copiedLength);
}

/** Combining marks are removed before `normalize`, which takes quadratic time on a long run of them. */
function normalizeStart(segment: string): string {
  const getVisibleText = (text: string): string => text.replace(INVISIBLE_PATTERN, "").replace(/[\s\u2800]+/g, " ");
  const prefix = getVisibleText(segment.slice(0, COMPARED_LENGTH * 2));
  // The rest of a long segment matters only if its prefix is mostly invisible.
  const isSufficient = prefix.length > COMPARED_LENGTH || segment.length <= COMPARED_LENGTH * 2;
  const start = (isSufficient ? prefix : getVisibleText(segment)).slice(0, COMPARED_LENGTH);
  return start.toLowerCase().replace(/[^ -~]/gu, (character) => {
    const base = character.normalize("NFKD").replace(INVISIBLE_PATTERN, "").toLowerCase();
    return base.length === 1 ? (LATIN_LETTERS[HOMOGLYPHS.indexOf(base)] ?? base) : base;
  });
}
