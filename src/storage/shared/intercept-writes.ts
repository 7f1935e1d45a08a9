import type { Directory } from "../storage.ts";

/** Returns a view of `directory` that runs each `write` and `append` through `interceptor`. */
export function interceptWrites(
  directory: Directory,
  interceptor: (write: () => Promise<void>) => Promise<void>,
): Directory {
  return {
    read: (path) => directory.read(path),
    list: (path) => directory.list(path),
    write: (path, text) => interceptor(() => directory.write(path, text)),
    append: (path, text) => interceptor(() => directory.append(path, text)),
  };
}
