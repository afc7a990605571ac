import type { ServerResponse } from 'node:http';
import type { Http2ServerResponse } from 'node:http2';
import type { LimitException } from '../../exceptions.js';
import type { Connection } from './transport.js';

/** Node's own response, which Express extends, or Fastify's reply around one. */
export type HttpResponse =
  ServerResponse | { raw: ServerResponse; header(name: string, value: string): void };

export const rawOf = (response: HttpResponse): ServerResponse =>
  'raw' in response ? response.raw : response;

/** Does nothing once the headers have gone out. */
export function setHeader(response: HttpResponse, name: string, value: string): void {
  if (rawOf(response).headersSent) return;
  if ('raw' in response) response.header(name, value);
  else response.setHeader(name, value);
}

export function setRetryAfter(response: HttpResponse | undefined, exception: LimitException): void {
  const { retryAfter } = exception.getResponse();
  if (response && retryAfter !== undefined) setHeader(response, 'retry-after', String(retryAfter));
}

/** Over HTTP/2 only the stream knows that the client has left: the response even emits `finish` then. */
export const isCancelled = (raw: ServerResponse | Http2ServerResponse): boolean =>
  'stream' in raw && raw.stream?.aborted === true;

/** Ending a half-sent response would pass it off as whole. Over HTTP/2, so would a reset that gives no error. */
export function breakOff(raw: ServerResponse, error: Error): void {
  if (!raw.writableEnded) raw.destroy('stream' in raw ? error : undefined);
}

export function connectionOf(response: HttpResponse): Connection {
  const raw = rawOf(response);
  // A pipelined response has no socket while it waits behind another, and hears nothing if the client leaves.
  const socket = raw.socket === null ? raw.req?.socket : undefined;
  const carrier = socket && { isClosed: socket.destroyed, emitter: socket, closeEvent: 'close' };
  const isClosed = raw.destroyed || isCancelled(raw) || carrier?.isClosed === true;
  return { isClosed, emitter: raw, closeEvent: 'close', carrier };
}
