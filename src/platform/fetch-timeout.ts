/** The default header and body timeout of Node's `fetch`, which applies whatever the caller's signal allows. */
export const DEFAULT_FETCH_TIMEOUT_MS = 300_000;

/**
 * Calls `fetch` with `headersTimeout` and `bodyTimeout` set to `idleTimeoutMs`. 0 disables both, for slow local models
 * and tools. The request uses the global dispatcher, so the proxy settings of the process apply.
 */
export async function fetchWithIdleTimeout(
  input: string | URL | Request,
  init?: RequestInit,
  idleTimeoutMs = 0,
): Promise<Response> {
  // Imported on first use, to keep it out of the start-up time.
  const { getGlobalDispatcher } = await import("undici");
  const dispatcher = getGlobalDispatcher().compose(
    (dispatch) => (options, handler) =>
      dispatch({ ...options, headersTimeout: idleTimeoutMs, bodyTimeout: idleTimeoutMs }, handler),
  );
  return fetch(input, { ...init, dispatcher } as unknown as RequestInit);
}
