/** Shorter values are flags, numbers or placeholders, whose redaction would garble the text. */
const MIN_SECRET_LENGTH = 8;
const SECRET_NAME_PATTERN = /key|token|secret|passw|credential|authorization|cookie/i;

/** Redacts `secrets`, their parts (such as a bearer token) and their escaped forms. It detects no others. */
export function redactSecrets(text: string, secrets: readonly (string | undefined)[], mask = "[hidden]"): string {
  return secrets
    .flatMap((value = "") => [value, ...value.split(/[\s=]/)])
    .filter((value) => value.length >= MIN_SECRET_LENGTH)
    .flatMap((value) => [value, JSON.stringify(value).slice(1, -1), encodeURIComponent(value.toWellFormed())])
    .sort((a, b) => b.length - a.length)
    .reduce((redactedText, value) => redactedText.replaceAll(value, mask), text);
}

/** Returns the values of the environment variables or headers whose names indicate a secret. */
export function collectSecrets(variables: Readonly<Record<string, string | undefined>>): string[] {
  return Object.entries(variables).flatMap(([name, value]) => (value && SECRET_NAME_PATTERN.test(name) ? [value] : []));
}
