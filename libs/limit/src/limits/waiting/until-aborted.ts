import { onAbort } from '../../time/abort.js';

/** Rejects as soon as the signal aborts, though a lookup or the storage may still owe its answer. */
export function untilAborted<T>(
  pending: Promise<T>,
  signal: AbortSignal | undefined,
  giveUp: (late: T) => void,
): Promise<T> {
  if (!signal) return pending;
  return new Promise((resolve, reject) => {
    let isAborted = false;
    const abort = (): void => {
      isAborted = true;
      reject(signal.reason);
    };
    const stopListening = onAbort(signal, abort);
    if (signal.aborted) abort();
    void pending.then((value) => (isAborted ? giveUp(value) : resolve(value)), reject).finally(stopListening);
  });
}
