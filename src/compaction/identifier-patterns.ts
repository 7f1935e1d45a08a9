import { SPACED_CHAR, UNSPACED_SCRIPTS } from "./scripts.ts";

// Patterns for identifiers that contain spaces or punctuation, and so are not one word. Each starts at a word boundary
// and has bounded quantifiers, which keeps a scan linear in the length of the text.

const { raw } = String;
const DIGIT = raw`\p{Nd}`;
const SPACE = raw`[ \u00a0\u202f\u2009]`;
const DASH = raw`[\-‐‑–－]`;
const START = raw`(?<!${SPACED_CHAR}|[_\/\\@#]|${SPACED_CHAR}[.\-])`;
const END = raw`(?!${SPACED_CHAR}|[_.\-\/@\\]${SPACED_CHAR})`;

const DOCUMENT_EXTENSIONS =
  "pdf|docx?|xlsx?|pptx?|od[tsp]|rtf|txt|csv|zip|rar|7z|png|jpe?g|gif|heic|webp|mp[34]|mov|epub|exe";
/** Any other extension counts only if it is short and in one letter case. */
export const KNOWN_EXTENSIONS = `${DOCUMENT_EXTENSIONS}|[ch]|[cm]?[jt]sx?|py|go|rs|rb|java|cpp|md|json[l5c]?|ya?ml|s?html|swift|scala|proto|ipynb|sqlite3?|parquet|properties|gradle|graphql|svelte|plist|patch|service|config|numbers|pages|sketch|drawio|csproj|tfvars`;

function compilePattern(source: string, flags = ""): RegExp {
  return new RegExp(source, `gv${flags}`);
}

function compileWord(source: string, flags = ""): RegExp {
  return compilePattern(`${START}(?:${source})${END}`, flags);
}

const PATH_WORD = raw`[\p{L}\p{M}\p{N}_.~$%+@#&\-]{1,100}`;
const NAME_WORD = raw`[\p{L}\p{M}\p{N}_\(\)\-]{1,60}`;
const PATH_ROOT = raw`(?:[A-Z]:[\\\/]|\\\\|%\w{1,30}%\\|[~.]{0,2}\/)`;
const SPACED_STEM = raw`(?:${PATH_WORD}(?:[,'’]?[ \(\)\[\]–]{1,3}|['’])){1,10}(?:${PATH_WORD})?`;
const DECIMAL_DEGREES = raw`[\-−+]?\d{1,3}\.\d{3,15}(?:° ?)?`;
const SEXAGESIMAL_DEGREES = raw`\d{1,3}° ?[\d.]{1,9}['′] ?(?:[\d.]{1,9}["″] ?)?`;
const EMAIL_LOCAL = raw`(?<!${SPACED_CHAR}|[._%+\-])@?${SPACED_CHAR}(?:${SPACED_CHAR}|[._%+'\-]){0,63}|(?<![${UNSPACED_SCRIPTS}])[${UNSPACED_SCRIPTS}]{1,64}`;
const EMAIL_DOMAIN = raw`(?:[\p{L}\p{M}\p{N}\-]{1,63}\.){1,6}(?:xn--[a-z\d\-]{2,59}|[${SPACED_CHAR}--\p{N}]{2,24}|[${UNSPACED_SCRIPTS}]{2,12})`;
const ATTACHED_DOMAIN = raw`(?:(?:${SPACED_CHAR}|-){1,63}\.){1,6}[A-Za-z]{2,24}(?=[${UNSPACED_SCRIPTS}])`;
const HEX_GROUP = "[0-9a-fA-F]{1,4}";
const IPV4 = raw`\d{1,3}(?:\.\d{1,3}){3}`;
const IPV6 = raw`(?:(?:${HEX_GROUP}:){7}${HEX_GROUP}|(?=[:a-fA-F]{0,12}\d)(?:${HEX_GROUP}(?::${HEX_GROUP}){0,6})?::(?:(?:${HEX_GROUP}:){0,6}(?:${IPV4}|${HEX_GROUP}))?)(?:%\w{1,15})?`;
const PHONE_SEPARATOR = raw`(?:${SPACE}?(?:${DASH}|\/)${SPACE}?|${SPACE}|\.)`;
const PHONE_EXTENSION = raw`(?: ?(?:x|ext\.? ?)\d{1,5})?`;
const MONTH = "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]{0,6}";
const DAY = raw`\d{1,2}(?:st|nd|rd|th)?`;
const TIME = raw`\d{1,2}:\d\d(?::\d\d(?:\.\d{1,9})?)?(?:Z|[+\-]\d\d:?\d\d| ?[apAP][mM])?(?: (?:UTC|GMT|[A-Z]{1,3}[SDE]T))?`;
const NUMBER = raw`${DIGIT}{1,15}(?:[.,'’]${DIGIT}{1,8}|${SPACE}${DIGIT}{3}(?!${DIGIT})){0,5}`;
const CURRENCY_CODE = `(?:${Intl.supportedValuesOf("currency").join("|")}|BTC|ETH)`;

/** Matched first. The text of a match is also scanned for words, since it may be a phrase rather than a name. */
export const PHRASE_PATTERNS: readonly RegExp[] = [
  compileWord(
    raw`${PATH_ROOT}(?:${NAME_WORD}(?: ${NAME_WORD}){0,2}[\\\/]){1,12}${NAME_WORD}(?: ${NAME_WORD}){1,3}\.(?:${DOCUMENT_EXTENSIONS})`,
    "i",
  ),
  compilePattern(raw`(?<=["'\x60“「«])${PATH_ROOT}${PATH_WORD}(?:[ \/\\\(\)]{1,3}${PATH_WORD}){1,20}(?=["'\x60”」»])`),
  compilePattern(raw`(?<=["'\x60“„‘「『《«])${SPACED_STEM}\.(?:${DOCUMENT_EXTENSIONS})(?=["'\x60”“’」』》»])`, "i"),
  // Other delimiters also enclose prose and shell commands, so the name must be capitalised and not of source code.
  compilePattern(
    raw`(?<=["'\x60“„‘「『《«\(\[<*]|\| )(?=[\p{Lu}\d])${SPACED_STEM}\.(?i:${DOCUMENT_EXTENSIONS}|md|html|ipynb|pages|numbers)(?=["'\x60”“’」』》»\)\]>*]| \|)`,
  ),
  // Without delimiters: capitalised words that do not start a sentence, such as "see Q3 Budget.xlsx".
  compileWord(
    raw`(?=[\p{Lu}\d])(?:(?<=[\p{Ll}:,] )|(?=\p{Lu}+\d))(?:[\p{Lu}\d]${NAME_WORD} (?:- )?){1,4}(?=[\p{Lu}\d]|v\d)${NAME_WORD}\.(?i:${DOCUMENT_EXTENSIONS})`,
  ),
];

/** In order of precedence. The text of a match is removed before the next pattern runs. */
export const REFERENCE_PATTERNS: readonly RegExp[] = [
  // A path in which a directory name has spaces, such as `C:\Program Files (x86)\App`.
  compilePattern(
    raw`${START}${PATH_ROOT}(?:${PATH_WORD}[\\\/]){0,12}(?:${PATH_WORD}(?:\\? (?:- )?(?=[\p{Lu}\d\(]|(?<=\\ )|[a-z]{1,20}\\)(?![A-Z]:)\(?${PATH_WORD}\)?){1,3}[\\\/](?:${PATH_WORD}[\\\/]){0,12}){1,4}(?:${PATH_WORD}\.[A-Za-z\d]{1,10}|(?:${SPACED_CHAR}|[_.\-]){1,100}(?<!\.)|${PATH_WORD}(?<!\.))?`,
  ),
  // An e-mail address, a federated handle, or an scp or Git remote.
  compilePattern(
    raw`(?:${EMAIL_LOCAL})@(?:${ATTACHED_DOMAIN}|${EMAIL_DOMAIN}|${IPV4})(?::[\w~\/][\w.\/~\-]{0,200}\w)?(?!${SPACED_CHAR})`,
  ),
  compileWord(
    raw`@[\w.\-]{1,64}:[a-z\d.\-]{1,100}\.[a-z]{2,24}|(?:arn|urn|doi):[\w:\/.*+=@\-]{4,280}(?:\w|(?<=[\/:])\*)|sha\d{1,3}[:\-][\w+\/]{16,200}={0,2}`,
  ),
  // MAC addresses and fingerprints.
  compileWord(raw`[\da-f]{2}(?:[:\-][\da-f]{2}){5,63}|[\da-f]{4}(?:\.[\da-f]{4}){2}`, "i"),
  compileWord(raw`\[${IPV6}\](?::\d{1,5})?|(?<!:)${IPV6}(?:\/\d{1,3})?|${IPV4}(?:-${IPV4}|:\d{1,5}|\/\d{1,2})?`),
  // A latitude and a longitude, unless they are part of a longer list of numbers.
  compileWord(
    raw`(?<!\d\.\d{1,15}, ?[\-−]?)${DECIMAL_DEGREES}(?: ?[NS],?|,) ?${DECIMAL_DEGREES}(?: ?[EW])?(?!, ?-?\d+\.\d)|${SEXAGESIMAL_DEGREES}[NS],? ?${SEXAGESIMAL_DEGREES}[EW]`,
  ),
  // An IBAN in groups of four.
  compileWord(
    raw`[A-Z]{2}\d\d(?:${SPACE}[A-Z\d]{4}){2,7}(?:${SPACE}(?=[A-Z]{0,2}\d)[A-Z\d]{1,3})?|[a-z]{2}\d\d(?: [a-z\d]{4})(?: \d{4}){1,6}(?: \d{1,3})?`,
  ),
];

/** Dates, times and amounts. */
export const QUANTITY_PATTERN: RegExp = compileWord(
  [
    raw`(?:\d{4}(?:-\d\d-|\/\d\d?\/|\.\d\d\.)\d\d?|\d\d?(?:\.\d\d?\.|-\d\d?-)(?:19|20)\d\d|\d\d?\/\d\d?\/(?:\d{4}|\d\d))(?:[T ]${TIME})?`,
    raw`(?:${DIGIT}{2,4}[年년] ?)?${DIGIT}{1,2}[月월] ?${DIGIT}{1,2}[日号일]`,
    raw`${DAY}\.? (?:de |of )?(?:\p{L}[\p{L}\p{M}]{2,11}\.?,? (?:de )?(?:19|20|25)\d\d|${MONTH})|${MONTH}\.? ${DAY}(?:,? \d{4})?`,
    raw`${TIME}|\d{1,2} ?[apAP][mM]|\d{1,2}h\d\d|${DIGIT}{1,2}[時点시](?:${DIGIT}{1,2}[分분]|半)?`,
    raw`[\-−]?(?:[A-Z]{0,2}\p{Sc}|${CURRENCY_CODE}|Rs\.?)${SPACE}?${NUMBER}(?:[kKMB]|bn| [mb]illion|[万億亿])?`,
    raw`[\-−]?${NUMBER}[万億亿만]?${SPACE}?(?:\p{Sc}(?!\d)|${CURRENCY_CODE}|[元円원]|บาท|[Ee]uros?|dollars?|pounds?|руб|zł|kr)`,
  ].join("|"),
);

/** Matched after `QUANTITY_PATTERN`, since a date also consists of digit groups. */
export const NUMBER_PATTERNS: readonly RegExp[] = [
  // A phone number with a country code, an area code in parentheses or a trunk prefix.
  compileWord(
    raw`(?:[+＋]${DIGIT}{1,15}|(?:\+?\d{1,3} ?)?\(\+?${DIGIT}{2,5}\)${SPACE}?${DIGIT}{1,8}|(?<!${DIGIT}{3}${SPACE})[0０٠۰](?=(?:${DIGIT}${PHONE_SEPARATOR}?){7})${DIGIT}{1,5})(?:${PHONE_SEPARATOR}?\(${DIGIT}{1,5}\)${SPACE}?${DIGIT}{1,8}|${PHONE_SEPARATOR}${DIGIT}{1,10}(?!${DIGIT}|:\d)){1,7}${PHONE_EXTENSION}|[+＋]${DIGIT}{7,15}`,
  ),
  // Other digit groups: national phone numbers, and card, order and parcel numbers.
  compileWord(
    raw`(?:${DIGIT}{1,2}${DASH})?${DIGIT}{3,8}(?:${DASH}${DIGIT}{1,10}){1,6}${PHONE_EXTENSION}|(?:[18] )?${DIGIT}{3,5}(?:(?:${SPACE}|${DASH})${DIGIT}{2,5}){1,6}(?<=(?:${DIGIT}[^\p{Nd}]?){8})`,
  ),
  compileWord(
    [
      // British, Canadian and Irish postcodes, and British licence plates.
      raw`[A-Z]{1,2}\d[A-Z\d]?${SPACE}(?:\d[A-Z][A-Z\d]|[A-Z]{3}|[A-Z](?=[A-Z]{0,2}\d)[A-Z\d]{3})`,
      // Dutch postcodes and Spanish licence plates, but no number with a unit.
      raw`\d{4}${SPACE}(?![KMGT]B|[AP]M|UTC|GMT|AD|BC)(?:[A-Z]{2}|[[B-Z]--[EIOU]]{3})(?!${SPACE}\d)`,
      // Capitals and a number: flights, orders, standards and most other licence plates.
      raw`(?:\p{Lu}{1,3}(?:-|${SPACE}(?:\d\d${SPACE})?)\p{Lu}{1,2}|\p{Lu}{2,4}|[A-Z]\d|\d[A-Z])${SPACE}\d{2,12}(?:[A-Z]|${SPACE}[A-Z]{2}(?<=\b[A-Z]{2}.\d{3}...))?(?![,:]\d)`,
    ].join("|"),
  ),
  // A number that is too short to be recognised without its label.
  compileWord(
    raw`(?:order|ticket|issue|invoice|case|bug|PR|room|seat|gate|flight|port|pin|code|id|ref|no\.|nr\.?|№|RFC)(?: number| no\.| id)?:? ?\d{2,4}[a-z]?(?![.,:]\d)|"\w{0,30}(?:id|number)": ?(?:\d{1,4}|"\d{1,4}")`,
    "i",
  ),
];
