import type { Config } from "../../config/config.ts";
import { KeyedMutex } from "../../platform/keyed-mutex.ts";
import { runWithClaims } from "../../queue/run-with-claims.ts";
import { resolveAudience } from "../../sessions/audience.ts";
import { foldKeyCase } from "../../sessions/route.ts";
import type { InboxStore, RowStore, SessionStore, Storage } from "../../storage/storage.ts";

export interface ImportedKeyResolverDependencies {
  config: Config;
  storage: RowStore & InboxStore & SessionStore & Pick<Storage, "relocator">;
}

/**
 * OpenClaw lower-cases the ids in keys. If the import could not determine the original case, the session is assigned
 * permanently to the first sender, so two people whose ids differ only in case never share it.
 */
export class ImportedKeyResolver {
  readonly #dependencies: ImportedKeyResolverDependencies;
  readonly #keyMutex = new KeyedMutex();

  constructor(dependencies: ImportedKeyResolverDependencies) {
    this.#dependencies = dependencies;
  }

  /** Call before accepting a channel message under `key`. Later calls wait too, which preserves message order. */
  claimSession(key: string): Promise<void> {
    const lowerCaseKey = foldKeyCase(key);
    return this.#keyMutex.run(lowerCaseKey, () => this.#assignSession(lowerCaseKey, key));
  }

  async #assignSession(lowerCaseKey: string, key: string): Promise<void> {
    const { config, storage } = this.#dependencies;
    if (!(await storage.getRow(lowerCaseKey))?.caseUnknown) return;
    if (lowerCaseKey !== key && ((await storage.getRow(key)) || (await storage.listInbox(lowerCaseKey)).length > 0))
      return;
    await runWithClaims(storage, [lowerCaseKey, key], async () => {
      // Another gateway may have assigned the session while this one waited for the claims.
      if (!(await storage.getRow(lowerCaseKey))?.caseUnknown) return;
      const rowPatch = { caseUnknown: undefined };
      const audiences = {
        fromAudience: resolveAudience(config, lowerCaseKey),
        toAudience: resolveAudience(config, key),
      };
      if (lowerCaseKey === key) await storage.updateSessionStoreEntry(key, (row) => ({ ...row, ...rowPatch }));
      else await storage.relocator.moveSession({ from: lowerCaseKey, to: key, ...audiences, rowPatch });
    });
  }
}
