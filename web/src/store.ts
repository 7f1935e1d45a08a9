import { useLayoutEffect, useState } from "preact/hooks";

/** An observable value whose lifetime is independent of the components that render it. */
export class Store<Value> {
  readonly #listeners = new Set<(value: Value) => void>();
  value: Value;

  constructor(value: Value) {
    this.value = value;
  }

  set(value: Value): void {
    this.value = value;
    for (const listener of this.#listeners) listener(value);
  }

  /** Returns the unsubscribe function. */
  on(listener: (value: Value) => void): () => void {
    this.#listeners.add(listener);
    return () => this.#listeners.delete(listener);
  }
}

export function useStore<Value>(store: Store<Value>): Value {
  const [, setSnapshot] = useState(store.value);
  useLayoutEffect(() => {
    setSnapshot(store.value);
    return store.on(setSnapshot);
  }, [store]);
  return store.value;
}
