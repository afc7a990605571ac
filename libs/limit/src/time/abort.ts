const listenersBySignal = new WeakMap<AbortSignal, Set<() => void>>();

/** Last first, since only the last place reserved in a queue can be handed back. */
function notify(this: AbortSignal): void {
  const listeners = listenersBySignal.get(this)!;
  for (const listener of [...listeners].reverse()) if (listeners.has(listener)) listener();
}

/**
 * Listens for an abort, and gives the function that stops listening. All callers share one real listener,
 * as Node warns beyond ten, and a shutdown signal may be handed to thousands of calls.
 */
export function onAbort(signal: AbortSignal, listener: () => void): () => void {
  const listeners = listenersBySignal.get(signal) ?? new Set();
  if (listeners.size === 0) {
    listenersBySignal.set(signal, listeners);
    signal.addEventListener('abort', notify);
  }
  listeners.add(listener);
  return () => {
    if (listeners.delete(listener) && listeners.size === 0) signal.removeEventListener('abort', notify);
  };
}
