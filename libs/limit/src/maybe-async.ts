// Steps that make a promise only if they meet one, so that the guard can answer at once.

export type MaybePromise<T> = T | Promise<T>;

export const isThenable = <T>(value: MaybePromise<T>): value is Promise<T> =>
  typeof (value as Partial<PromiseLike<T>> | undefined)?.then === 'function';

export const isAsyncIterable = (value: unknown): value is AsyncIterable<unknown> =>
  typeof (value as Partial<AsyncIterable<unknown>> | undefined)?.[Symbol.asyncIterator] === 'function';

export function after<T, U>(value: MaybePromise<T>, next: (value: T) => MaybePromise<U>): MaybePromise<U> {
  return isThenable(value) ? Promise.resolve(value).then(next) : next(value);
}

/** Gives what `step` does or, if that throws or rejects, what `recover` does. */
export function orElse<T>(step: () => MaybePromise<T>, recover: (error: unknown) => T): MaybePromise<T> {
  try {
    const value = step();
    return isThenable(value) ? Promise.resolve(value).catch(recover) : value;
  } catch (error) {
    return recover(error);
  }
}

export function inTurn<T>(
  items: readonly T[],
  step: (item: T) => MaybePromise<void>,
  from = 0,
): MaybePromise<void> {
  for (let i = from; i < items.length; i++) {
    const pending = step(items[i]);
    if (pending) return pending.then(() => inTurn(items, step, i + 1));
  }
}

/** Stops Nest's work on a request that needs no answer. The promise is collected with the request. */
export const never = (): Promise<never> => new Promise(() => {});

export const all = <T>(values: MaybePromise<T>[]): MaybePromise<T[]> =>
  values.some(isThenable) ? Promise.all(values.map(async (value) => value)) : (values as T[]);
