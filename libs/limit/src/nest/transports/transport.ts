import type { ArgumentsHost } from '@nestjs/common';
import type { IncomingHttpHeaders } from 'node:http';
import type { LimitException } from '../../exceptions.js';
import type { MaybePromise } from '../../maybe-async.js';
import type { Connection } from './connection.js';
import type { HttpResponse } from './http-response.js';

/** The part of an HTTP request or a handshake that tells who sent it. */
export interface Origin {
  /** The adapter's view, under its own proxy settings. */
  readonly ip?: string;
  readonly headers?: IncomingHttpHeaders;
  readonly socket?: { readonly remoteAddress?: string; readonly destroyed?: boolean };
}

/** How one kind of handler meets its clients. `args` are those that Nest calls the handler with. */
export interface Transport {
  /** Whether a global guard applies `default` here. Otherwise it waits for a `@RateLimit`. */
  readonly isLimitedByDefault: boolean;
  /** What a limit's functions get as `request`. */
  request(args: unknown[]): unknown;
  origin(request: unknown): Origin | undefined;
  /** The HTTP response that can carry headers. */
  response(args: unknown[]): HttpResponse | undefined;
  connection(args: unknown[]): Connection | undefined;
  /** An object that stands for this one request, and that a parameter decorator can find again. */
  token(args: unknown[]): object | undefined;
  /** The error to throw from a guard or an interceptor, so that the client learns of the exception. */
  translate(exception: LimitException, args: unknown[]): MaybePromise<unknown>;
  /** Tells the client of the exception, as an exception filter must. */
  report(exception: LimitException, host: ArgumentsHost): unknown;
}

/** Another library's kind of handler. The other transports say where they differ from it. */
export const foreign: Transport = {
  isLimitedByDefault: false,
  request: (args) => args[0],
  origin: () => undefined,
  response: () => undefined,
  connection: () => undefined,
  token: (args) => args.find((arg) => typeof arg === 'object' && arg !== null),
  translate: (exception) => exception,

  report(exception, host) {
    throw this.translate(exception, host.getArgs());
  },
};
