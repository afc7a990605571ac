const listenersBySignal = new WeakMap<AbortSignal, Set<() => void>>();

/** Calls each listener once, and removes it. Last first, since only the last place reserved in a queue can be handed back. */
export function notifyAll<Args extends unknown[]>(
  listeners: Set<(...args: Args) => void>,
  ...args: Args
): void {
  for (const listener of [...listeners].reverse()) if (listeners.delete(listener)) listener(...args);
}

function notify(this: AbortSignal): void {
  notifyAll(listenersBySignal.get(this)!);
}

/**
 * Listens for an abort, and gives the function that stops listening. All callers share one real listener,
 * as Node warns beyond ten, and a shutdown signal may be handed to thousands of calls.
 */
export function onAbort(signal: AbortSignal, listener: () => void): () => void {
  const listeners = listenersBySignal.get(signal) ?? new Set();
  if (listeners.size === 0) {
    listenersBySignal.set(signal, listeners);
    signal.addEventListener('abort', notify, { once: true });
  }
  listeners.add(listener);
  return () => {
    if (listeners.delete(listener) && listeners.size === 0) signal.removeEventListener('abort', notify);
  };
}
