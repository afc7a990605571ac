import type { ArgumentsHost } from '@nestjs/common';
import type { ServerResponse } from 'node:http';
import type { Http2ServerResponse } from 'node:http2';
import type { LimitException } from '../../exceptions.js';
import { type Connection, onClosed, socketConnection } from './connection.js';

/** Node's own response, which Express extends, or Fastify's reply around one. */
export type HttpResponse =
  | ServerResponse
  | { raw: ServerResponse; header(name: string, value: string): void; removeHeader(name: string): void };

export const rawOf = (response: HttpResponse): ServerResponse =>
  'raw' in response ? response.raw : response;

/** Guards and interceptors get different contexts for one request. They share its response over HTTP, and its arguments elsewhere. */
export const carrierOf = (host: ArgumentsHost): object =>
  host.getType() === 'http' ? rawOf(Object(host.getArgByIndex(1))) : host.getArgs();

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

/** Whether the app has given its whole answer. A HEAD over HTTP/2 has `writableEnded` from the start. */
export const isAnswered = (raw: ServerResponse): boolean => raw.writableEnded && raw.headersSent;

/** It closes when the response has gone out, or when its client leaves. Serverless adapters emit only `finish`. */
export function connectionOf(response: HttpResponse): Connection {
  const raw = rawOf(response);
  const underlying = underlyingOf(raw);
  const isClosed = raw.destroyed || isAnswered(raw) || isCancelled(raw) || underlying?.isClosed === true;
  return { isClosed, emitter: raw, closeEvent: 'close', finishEvent: 'finish', underlying };
}

/** A pipelined response that waits behind another hears nothing if its client leaves, nor does a HEAD over HTTP/2. */
function underlyingOf(raw: ServerResponse | Http2ServerResponse): Connection | undefined {
  const underlying = 'stream' in raw ? raw.stream : raw.socket === null ? raw.req?.socket : undefined;
  return typeof underlying?.on === 'function' ? socketConnection(underlying) : undefined;
}

/**
 * Calls back once, when the response has gone out or been cut off, or at once if it has ended. `wasAnswered` is false
 * if the client left, or the response was destroyed, before the app had ended it. Gives the way to stop listening.
 */
export function onResponseEnd(response: HttpResponse, listener: (wasAnswered: boolean) => void): () => void {
  const raw = rawOf(response);
  // Under a serverless adapter, `finish` comes from within `end()`, before the response counts as ended.
  const wasAnswered = (): boolean => (isAnswered(raw) ? !isCancelled(raw) : !connectionOf(raw).isClosed);
  return onClosed(connectionOf(raw), () => listener(wasAnswered()));
}
