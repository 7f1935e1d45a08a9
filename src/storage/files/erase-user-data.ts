import type { AudienceSelector } from "../storage.ts";
import type { FileStorageDependencies } from "./dependencies.ts";
import { toStorageError } from "./disk.ts";
import { removeQuarantinedJournals } from "./journal/journal-repair.ts";
import type { FileSearch } from "./search/file-search.ts";
import type { StoreFile } from "./store/store-file.ts";
import { deleteUserData, findUserData } from "./user-data.ts";

/** Erases the selected audiences' data, then its copies in `sessions.json`, the journal's files and the index. */
export async function eraseUserData(
  dependencies: FileStorageDependencies,
  stores: Map<string, StoreFile>,
  search: FileSearch,
  selector: AudienceSelector,
): Promise<void> {
  try {
    const userData = await findUserData(dependencies, selector);
    await deleteUserData(dependencies, userData, stores);
    for (const store of stores.values()) await store.rewrite();
    await dependencies.journal.purgeDeletedData();
    removeQuarantinedJournals(dependencies.layout);
    await search.erase(userData.keys, userData.audiences);
  } catch (error) {
    throw toStorageError("erase the user data (run the command again after fixing the cause)", error);
  }
}
