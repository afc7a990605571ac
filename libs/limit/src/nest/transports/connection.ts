import type { EventEmitter } from 'node:events';
import { notifyAll } from '../../time/abort.js';

/** The way to a client, such as a socket, a gRPC call or an HTTP response, for noticing that it has closed. */
export interface Connection {
  readonly isClosed: boolean;
  readonly emitter: EventEmitter & { [LISTENERS]?: Set<() => void> };
  readonly closeEvent: string;
  /** An event that ends it as well, as `closeEvent` may not follow. */
  readonly finishEvent?: string;
  /** One whose end is the end of this one too, though no event says so. */
  readonly underlying?: Connection;
}

/** Each emitter gets one real listener, as any number of its messages may be waiting. */
const LISTENERS = Symbol('listeners');
const signals = new WeakMap<EventEmitter, AbortSignal>();
/** The default reason is an exception with a stack trace, which is slow to make. */
const CLOSED = new Error('The client has left');

export const socketConnection = (
  socket: (EventEmitter & { destroyed: boolean }) | undefined,
): Connection | undefined => socket && { isClosed: socket.destroyed, emitter: socket, closeEvent: 'close' };

/** Calls back once, when the connection closes, or at once if it has. Gives the way to stop listening. */
export function onClosed(connection: Connection, listener: () => void): () => void {
  if (connection.isClosed) {
    listener();
    return () => {};
  }
  const listeners = (connection.emitter[LISTENERS] ??= listenTo(connection));
  listeners.add(listener);
  return () => void listeners.delete(listener);
}

function listenTo({ emitter, closeEvent, finishEvent, underlying }: Connection): Set<() => void> {
  const listeners = new Set<() => void>();
  const close = (): void => {
    leaveUnderlying?.();
    notifyAll(listeners);
  };
  const leaveUnderlying = underlying && onClosed(underlying, close);
  emitter.on(closeEvent, close);
  if (finishEvent) emitter.on(finishEvent, close);
  return listeners;
}

/** Aborts when the connection closes. It costs more than `onClosed`. */
export function departureOf(connection: Connection): AbortSignal {
  if (connection.isClosed) return AbortSignal.abort(CLOSED);
  let signal = signals.get(connection.emitter);
  if (!signal) {
    const controller = new AbortController();
    onClosed(connection, () => controller.abort(CLOSED));
    signals.set(connection.emitter, (signal = controller.signal));
  }
  return signal;
}
