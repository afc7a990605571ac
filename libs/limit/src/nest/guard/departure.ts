import type { Connection } from '../transports/transport.js';

const signals = new WeakMap<object, AbortSignal>();

/** Aborts when the connection closes. There is one for each, as any number of its messages may be waiting. */
export function departureOf({ isClosed, emitter, closeEvent }: Connection): AbortSignal {
  if (isClosed) return AbortSignal.abort();
  let signal = signals.get(emitter);
  if (!signal) {
    const controller = new AbortController();
    emitter.once(closeEvent, () => controller.abort(CLOSED));
    signals.set(emitter, (signal = controller.signal));
  }
  return signal;
}

/** The default reason is an exception with a stack trace, which is slow to make. */
const CLOSED = new Error('The client has left');
