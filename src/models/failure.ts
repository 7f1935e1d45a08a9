import { sum } from "../platform/record.ts";

export type FailureClass =
  /** The prompt does not fit the window. */
  | "overflow"
  /** The request exceeds a limit that is not in tokens, usually the bytes of its images. */
  | "bytes"
  /** The prompt fits, but `maxTokens` is too high. */
  | "output_cap"
  | "rate_limit"
  /** The request alone exceeds the tokens-per-minute limit, so waiting cannot help. */
  | "over_rate_cap"
  | "billing"
  /** A rejected API key, or a model that the provider does not serve. */
  | "access"
  /** The provider rejects something in the earlier messages. */
  | "history"
  | "media"
  | "no_tools"
  | "transient"
  /** The reply exceeded a size limit or was repeatedly malformed. A retry would incur the same cost. */
  | "runaway"
  /** The provider's safety filter blocked the reply, and would block a retry. */
  | "declined"
  /** Any other rejection of the request. */
  | "request";

export interface Failure {
  class: FailureClass;
  message: string;
  /** The limit stated in the error: the window, or the rate limit for `over_rate_cap` and `rate_limit`. */
  limit?: number;
  /** The prompt token count stated in the error. */
  promptTokens?: number;
  outputCap?: number;
  /** A lower `maxTokens` that the account's rate limit or credit would cover. */
  affordableTokens?: number;
  retryAfterMs?: number;
}

export interface FailedRequest {
  promptTokens: number;
  maxTokens: number;
  window: number;
}

const BILLING_PATTERN =
  /billing|credits?\b|payment|spending limit|insufficient.(quota|funds|balance)|balance is|extra usage|higher monthly limit|current quota|余额|欠费/;
const RATE_LIMIT_PATTERN =
  /rate.?limit|too many requests|throttl|per.?(min|hour|day)|\b[tr]p[md]\b|quota|resource.?exhausted|limit exhausted|usage limit|please wait|用量上限|频率|限流/;
const ACCESS_PATTERN =
  /api.?key|unauthori[sz]ed|authenticat|is not configured|model\b.{0,80}(not found|does not exist)|model_not_found/;
const NO_TOOLS_PATTERN =
  /(not|n't) support (tool|function)|tools? .{0,30}(not supported|requires --)|tool choice requires/;
const MEDIA_PATTERN =
  /(image|media.?type|mime).{0,80}(exceed|too (large|many)|invalid|unsupported|not (supported|valid))|(invalid|unsupported|many|process) image/;
const HISTORY_PATTERN =
  /signature|thinking.{0,3} block|tool_(use|result|call)|function.?(call|response)|roles? must|must alternate|reasoning.{0,3} item|non-?empty|messages\.\d+/;
const BYTES_PATTERN =
  /request_too_large|(entity|payload|body) (is )?too (large|big)|exceeds?.{0,40}\d ?(bytes|[km]i?b)\b/;
const NON_TOKEN_LIMIT_PATTERN = /(array|string) too long|length of \d+ characters/;
const OUTPUT_PATTERN =
  /max.?(completion.?|output.?|new.?)?tokens|(output|completion) tokens|maximum tokens you requested/;
const INPUT_PATTERN =
  /context|prompt|input|messages?|conversation|sequence|history|n_ctx|上下文|输入|提示|コンテキスト|入力/;
const SIZE_PATTERN = /tokens?\b|length|window|size|long|room|长|長|令牌|トークン/;
const EXCEEDED_PATTERN =
  /exceed|too (long|large|big|many)|maximum|limit|reduce|shorten|overflow|(larger|longer|greater|more) than|out of room|n[o']t fit|is (only|full)|at most|must (be|have) (less|<)|range of|超|过长|太长|長すぎ/;

/** Classifies a provider error by its status, its message and the token estimate of `request`. */
export function classifyFailure(error: { status?: number; message: string }, request: FailedRequest): Failure {
  const { message } = error;
  // Thousands separators are removed, so that each number is one run of digits.
  const text = message
    .slice(0, 4000)
    .toLowerCase()
    .replace(/(?<=\d),(?=\d{3}\b)/g, "");
  const status = error.status ?? matchNumber(text, /^(?:[\w ]{0,30}error \()?([45]\d\d)\b/);
  const createFailure = (kind: FailureClass, details: Partial<Failure> = {}): Failure => ({
    class: kind,
    message,
    ...details,
  });

  const rateLimit = matchNumber(text, /limit:? (\d+),? requested/);
  const requestedTokens = matchNumber(text, /requested:? (\d+)/) ?? 0;
  if (rateLimit && requestedTokens > rateLimit) {
    if (/output tokens per|\botpm\b/.test(text)) return createFailure("output_cap", { outputCap: rateLimit });
    // Groq counts `maxTokens` in full. Using half of the remainder leaves capacity for the next call in that minute.
    const remainingTokens = rateLimit - Math.max(request.promptTokens, requestedTokens - request.maxTokens);
    const affordableTokens = requestedTokens >= request.maxTokens ? Math.floor(remainingTokens / 2) : undefined;
    return createFailure("over_rate_cap", { limit: rateLimit, affordableTokens });
  }
  // Rate limit errors often link to the billing page, so a stated period takes precedence. Google states a retry delay
  // of seconds even if the daily quota is exhausted or zero.
  const isTemporary = /per.?min|retry in|try again in/.test(text) && !/perday|limit: 0\b/.test(text);
  if (status === 402 || (BILLING_PATTERN.test(text) && !isTemporary)) {
    const creditTokens = matchNumber(text, /can only afford (\d+)/);
    return createFailure("billing", { affordableTokens: creditTokens && Math.floor(creditTokens * 0.9) });
  }
  if (status === 429 || RATE_LIMIT_PATTERN.test(text)) {
    const limit = matchNumber(text, /\b(\d+) input tokens per min/, /input_token_count, limit: (\d+)/);
    return createFailure("rate_limit", { retryAfterMs: parseRetryDelay(text), limit });
  }
  if (status === 401 || ACCESS_PATTERN.test(text)) return createFailure("access");
  if (NO_TOOLS_PATTERN.test(text)) return createFailure("no_tools");
  if (MEDIA_PATTERN.test(text)) return createFailure("media");
  if (BYTES_PATTERN.test(text)) return createFailure("bytes");

  const isServerError = status !== undefined && status >= 500;
  if (/signature|tool_(use|calls?)(\[\d+\])?[._]id/.test(text) && !isServerError) return createFailure("history");
  if (NON_TOKEN_LIMIT_PATTERN.test(text)) return createFailure("bytes");
  const sizeError =
    classifySizeError(text, request) ?? (status && !isServerError ? inferOverflow(text, request) : undefined);
  // Overload errors also mention capacity and long contexts, so a 5xx overflow needs a number or an explicit phrase.
  if (sizeError && (!isServerError || /\d{4}|exceed|too long/.test(text)))
    return createFailure(sizeError.class, sizeError);
  if (status === 413) return createFailure("bytes");
  if (HISTORY_PATTERN.test(text) && !isServerError) return createFailure("history");
  if (status === 403 || status === 404) return createFailure("access");
  if (status === undefined || status === 408 || status === 409 || isServerError) return createFailure("transient");
  // Some servers reject an oversized prompt without an error message.
  return createFailure(request.promptTokens > request.window * 0.8 ? "overflow" : "request");
}

function classifySizeError(text: string, { maxTokens }: FailedRequest): Omit<Failure, "message"> | undefined {
  // Go servers report a timeout as "context deadline exceeded".
  if (/deadline|timed? ?out/.test(text)) return undefined;
  // JSON field names and a validator's standard phrases would match the patterns, but do not describe the prompt.
  const prose = text.replace(/"(message|type|code|param)":|input should|greater than or equal/g, "");
  const isAboutInput = INPUT_PATTERN.test(prose) || /total tokens|too many tokens|token limit/.test(prose);
  const statedNumbers = [...new Set(extractNumbers(prose))].filter((number) => number >= 512 && number !== maxTokens);
  // If the only number is below `maxTokens`, it is an output limit, even if the message mentions the context.
  const isOutputCapOnly =
    statedNumbers.length === 1 && Math.min(...statedNumbers) < maxTokens && !/prompt|inputs?\b|messages/.test(prose);
  if (
    OUTPUT_PATTERN.test(prose) &&
    (isOutputCapOnly || (!isAboutInput && (EXCEEDED_PATTERN.test(prose) || /[<>]/.test(prose))))
  ) {
    const outputCap =
      statedNumbers.length > 0 ? Math.min(...statedNumbers) - Number(prose.includes("(exclusive)")) : undefined;
    return { class: "output_cap", outputCap };
  }
  if (!isAboutInput || !SIZE_PATTERN.test(prose) || !EXCEEDED_PATTERN.test(prose)) return undefined;
  const limit = parseWindow(prose);
  const outputTokens =
    matchNumber(
      prose,
      /(?<!\d)(\d+) (?:output tokens|`max_new|(?:in|for) the (?:output|completion))/,
      /\d \+ (\d+) >/,
    ) ?? 0;
  // vLLM may count characters, and repeats a count without its unit.
  const counts = extractNumbers(prose.replace(/\b\d+ characters|value=\d+/g, ""));
  const totalTokens = Math.max(...counts.filter((number) => limit && number > limit && number < limit * 100));
  const promptTokens =
    matchNumber(prose, /given: (\d+)/) ?? (totalTokens > outputTokens ? totalTokens - outputTokens : undefined);
  return { class: limit && outputTokens > limit / 2 ? "output_cap" : "overflow", limit, promptTokens };
}

/** Detects an overflow in unrecognized wording: two numbers, of which the larger is near `estimatedTokens`. */
function inferOverflow(
  text: string,
  { promptTokens: estimatedTokens }: FailedRequest,
): Omit<Failure, "message"> | undefined {
  const [limit, promptTokens, ...otherNumbers] = [...new Set(extractNumbers(text))]
    .filter((number) => number >= 2048)
    .sort((a, b) => a - b);
  if (
    !promptTokens ||
    otherNumbers.length > 0 ||
    promptTokens < estimatedTokens / 2 ||
    promptTokens > estimatedTokens * 2
  )
    return undefined;
  return { class: "overflow", limit, promptTokens };
}

function parseWindow(text: string): number | undefined {
  return matchNumber(
    text,
    /n_ctx"?\s?[:=]\s?(\d{4,8})\b/,
    /(?:>|must be <=) (\d{4,8})\b/,
    /\b(\d{4,8})[ -](?:tokens? )?(?:maximum|max\b|limit|context)/,
    /(?:maximum|max\b|limit|allowed|at most|context (?:length|size|window))(?:(?!\bby\b|request|result|got\b)[^\d.,]){0,40}(\d{4,8})\b/,
  );
}

const UNIT_MS: Record<string, number> = { h: 3_600_000, m: 60_000, s: 1000, ms: 1 };

/** Parses a delay such as `7m12.5s` or `6 seconds`. Google and errors inside a stream have no Retry-After header. */
function parseRetryDelay(text: string): number | undefined {
  const delayText = /(?:(?:retry|try again) (?:in|after) |retrydelay\W+)((?:\d[\d.]{0,16} ?(?:ms|[hms]))+)/.exec(
    text,
  )?.[1];
  const parts = [...(delayText ?? "").matchAll(/([\d.]+) ?(ms|[hms])/g)];
  return Math.ceil(sum(parts, ([, count, unit = ""]) => Number(count) * (UNIT_MS[unit] ?? 0))) || undefined;
}

function matchNumber(text: string, ...patterns: RegExp[]): number | undefined {
  const digits = patterns.map((pattern) => pattern.exec(text)?.[1]).find(Boolean);
  return digits === undefined ? undefined : Number(digits);
}

/** Skips digits that are part of a model name, a date or an id. */
function extractNumbers(text: string): number[] {
  return Array.from(text.matchAll(/(?<![\w.-])\d{1,9}(?![\w-])/g), ([digits]) => Number(digits));
}
