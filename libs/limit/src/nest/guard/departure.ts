// What becomes of a request whose client has left.
import type { ExecutionContext } from '@nestjs/common';
import type { EventEmitter } from 'node:events';
import { setImmediate } from 'node:timers';
import { type Connection, onClosed } from '../transports/connection.js';
import { isAnswered, rawOf } from '../transports/http-response.js';
import { clientOf, httpResponseOf, isRead } from '../transports/index.js';

/** Whether the connection has closed on a request that is good for nothing then: a read, or a write that is cut short. */
export function isAbandoned(context: ExecutionContext): boolean {
  if (!clientOf(context)?.isClosed) return false;
  const response = httpResponseOf(context);
  const raw = response && rawOf(response);
  return isRead(context) || (raw?.req?.complete === false && !isAnswered(raw));
}

const reminding = new WeakSet<EventEmitter>();

/**
 * A handler may run until its client's connection emits that it has closed, and keeps its slots as long. So it must
 * hear that too if the event came before it began, or if Node tells only the underlying socket.
 */
export function announceClose({ isClosed, emitter, closeEvent, underlying }: Connection): void {
  if (reminding.has(emitter)) return;
  if (isClosed) {
    reminding.add(emitter);
    emitter.on('newListener', (event, listener: () => void) => {
      if (event !== closeEvent) return;
      setImmediate(() => {
        if (!emitter.listeners(event).includes(listener)) return;
        emitter.off(event, listener);
        listener.call(emitter);
      });
    });
  } else if (underlying) {
    let isHeard = false;
    const stop = onClosed(underlying, () => setImmediate(() => isHeard || emitter.emit(closeEvent)));
    emitter.once(closeEvent, () => {
      isHeard = true;
      stop();
    });
  }
}
