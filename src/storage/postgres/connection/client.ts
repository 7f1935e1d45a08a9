import pg from "pg";
import { removeTlsParameters, resolveTlsAttempts } from "./tls.ts";

const TLS_UNSUPPORTED_MESSAGE = "The server does not support SSL connections";
/** The server is unreachable or did not answer, so a second attempt would only double the delay. */
const UNREACHABLE_PATTERN = /^(connect |getaddrinfo |timeout expired|Connection terminated|$)/;

/**
 * Returns a `pg.Client` class that negotiates TLS as libpq does. `sslmode=prefer` and `allow` need a second attempt,
 * but a `pg.Client` connects only once and `pg.Pool` does not retry. Each instance is therefore a proxy for the client
 * of its latest attempt.
 */
export function createClientClass(url: string, settings: pg.ClientConfig): new () => pg.Client {
  const createClient = (ssl: pg.ClientConfig["ssl"]): pg.Client =>
    // A running query rejects with the same error that is emitted here.
    new pg.Client({ ...settings, connectionString: removeTlsParameters(url), ssl }).on("error", () => {});

  function NegotiatingClient(): pg.Client {
    let client = createClient(true);
    const negotiate = async (): Promise<void> => {
      const failures: Error[] = [];
      // libpq ignores sslmode on a Unix socket.
      for (const ssl of client.host.startsWith("/") ? [false] : resolveTlsAttempts(url)) {
        client = createClient(ssl);
        try {
          return void (await client.connect());
        } catch (error) {
          // The driver leaves the socket open after a client-side authentication error.
          client.connection.stream.destroy();
          failures.push(error as Error);
          if (UNREACHABLE_PATTERN.test((error as Error).message)) break;
        }
      }
      throw mergeFailures(failures);
    };
    const connect = (callback?: (error?: unknown) => void): Promise<void> =>
      callback ? negotiate().then(callback, callback) : negotiate();
    return new Proxy(client, {
      get(_, name) {
        if (name === "connect") return connect;
        const value: unknown = Reflect.get(client, name);
        return typeof value === "function" ? value.bind(client) : value;
      },
      set: (_, name, value) => Reflect.set(client, name, value),
    });
  }
  return NegotiatingClient as unknown as new () => pg.Client;
}

/** Reports the cause of each attempt, and missing TLS support only when it is the sole cause. */
function mergeFailures(failures: readonly Error[]): Error | undefined {
  const [first, second] = failures.filter(({ message }) => message !== TLS_UNSUPPORTED_MESSAGE);
  if (first && second && first.message !== second.message) first.message += `; second attempt: ${second.message}`;
  return first ?? failures[0];
}
