import { onAbort } from '../../time/abort.js';
import type { Connection } from '../transports/transport.js';

const signals = new WeakMap<object, AbortSignal>();

/** Aborts when the connection closes. There is one for each, as any number of its messages may be waiting. */
export function departureOf({ isClosed, emitter, closeEvent, carrier }: Connection): AbortSignal {
  if (isClosed) return AbortSignal.abort();
  let signal = signals.get(emitter);
  if (!signal) {
    const controller = new AbortController();
    const abort = (): void => controller.abort(CLOSED);
    emitter.once(closeEvent, abort);
    if (carrier) onAbort(controller.signal, onAbort(departureOf(carrier), abort));
    signals.set(emitter, (signal = controller.signal));
  }
  return signal;
}

/** The default reason is an exception with a stack trace, which is slow to make. */
const CLOSED = new Error('The client has left');
