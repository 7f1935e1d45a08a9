/** Runs the tasks of each key sequentially, in FIFO order. */
export class KeyedMutex {
  readonly #tailsByKey = new Map<string, Promise<unknown>>();

  run<T>(key: string, task: () => Promise<T>): Promise<T> {
    const result = this.#tailsByKey.get(key)?.then(task) ?? task();
    const tail: Promise<unknown> = result
      .catch(() => {})
      .then(() => this.#tailsByKey.get(key) === tail && this.#tailsByKey.delete(key));
    this.#tailsByKey.set(key, tail);
    return result;
  }
}
