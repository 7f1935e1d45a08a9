import { fetchWithIdleTimeout } from "../../platform/fetch-timeout.ts";

/**
 * Returns a `fetch` that reports the size of each body chunk to `onBytes`. If `onBytes` throws, the body fails with
 * that error. The SDKs would otherwise buffer a line or an error body without limit.
 */
export function createSizeLimitedFetch(onBytes: (byteCount: number) => void): typeof fetch {
  return async (input, init) => {
    const response = await fetchWithIdleTimeout(input, init);
    const reader = response.body?.getReader();
    if (!reader) return response;
    const pull = async (controller: ReadableStreamDefaultController<Uint8Array>): Promise<void> => {
      const { done, value } = await reader.read();
      if (done) return controller.close();
      try {
        onBytes(value.length);
      } catch (error) {
        await reader.cancel();
        throw error;
      }
      controller.enqueue(value);
    };
    const body = new ReadableStream({ pull, cancel: (reason) => reader.cancel(reason) }, { highWaterMark: 0 });
    return new Response(body, response);
  };
}
