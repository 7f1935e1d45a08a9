import { createInputError } from "../platform/error.ts";
import type { Corpus, PassageSource, SearchIndex, SearchScope } from "../storage/search.ts";

export interface OpenEntryResult {
  entry: PassageSource;
  previousEntry?: PassageSource;
  nextEntry?: PassageSource;
}

/** Reads an entry and its neighbours. An entry outside `scope` throws the same error as a nonexistent one. */
export function openEntry(
  index: SearchIndex,
  scope: SearchScope,
  entryId: string,
  waitMs: number,
): Promise<OpenEntryResult> {
  return index.withCorpus(scope, waitMs, async (corpus) => {
    const id = await corpus.findFirstPassageId(entryId);
    const entry = id === undefined ? undefined : await corpus.readSource(id);
    if (id === undefined || !entry) {
      const hint = corpus.isComplete ? "recall gives the ids." : "The index is still being built, so try again later.";
      throw createInputError(`There is no entry "${entryId}". ${hint}`);
    }
    if (entry.role === "note") return { entry };
    return {
      entry,
      previousEntry: await corpus.readSource(id - 1),
      nextEntry: await corpus.readSource(await findNextEntryPassageId(corpus, id, entry)),
    };
  });
}

/** The passages of one entry share a role and a time, so the next entry starts where either changes. */
async function findNextEntryPassageId(
  corpus: Corpus,
  id: number,
  { text, end, role, time }: PassageSource,
): Promise<number> {
  if (end >= text.length) return id + 1;
  const maxPassageCount = Math.ceil(text.length / (end / 2));
  const passages = await corpus.getPassages(Array.from({ length: maxPassageCount + 1 }, (_, offset) => id + offset));
  return passages.find((passage) => passage.role !== role || passage.time !== time)?.id ?? id + passages.length;
}
