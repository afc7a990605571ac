import { HttpException } from '@nestjs/common';
import type { IncomingMessage, ServerResponse } from 'node:http';
import type { Socket } from 'node:net';
import type { LimitErrorBody, LimitException } from '../../exceptions.js';
import { socketConnection } from './connection.js';
import { connectionOf, type HttpResponse, rawOf, setRetryAfter } from './http-response.js';
import { foreign, type Origin, type Transport } from './transport.js';

/** Node's request or Fastify's, which has `ws` set if it opened a WebSocket. */
interface Request extends Origin {
  readonly socket?: Socket;
  readonly ws?: boolean;
  readonly raw?: IncomingMessage;
}

/** What graphql-ws knows of a subscriber. */
interface Subscriber {
  readonly extra?: { readonly request?: Request };
}

/** The GraphQL context under Apollo (`req`) and Mercurius (`reply`, or `request` in a subscription). */
interface Context extends Subscriber {
  readonly req?: Request & Subscriber & { readonly res?: HttpResponse };
  readonly res?: HttpResponse;
  readonly request?: Request;
  readonly reply?: HttpResponse & { readonly request?: Request };
}

// Nest's Apollo driver would recode an `HttpException` as an internal error. Its parent is neither recoded nor logged.
// Nest 10 has no such parent and logs any other error, but recodes only an exception whose response is an object.
const Parent = Object.getPrototypeOf(HttpException);
const QuietError: new (message: string, status: number) => Error =
  Parent.name === 'Error' ? HttpException : Parent;

class GraphqlLimitError extends QuietError {
  readonly extensions: Omit<LimitErrorBody, 'message'>;

  constructor(exception: LimitException) {
    const { message, ...extensions } = exception.getResponse();
    const { stackTraceLimit } = Error;
    Error.stackTraceLimit = 0;
    super(message, extensions.statusCode);
    Error.stackTraceLimit = stackTraceLimit;
    this.cause = exception;
    this.extensions = extensions;
  }
}

// A reference resolver has no arguments object, so these count from the end.
const contextOf = (args: unknown[]): Context => args.at(-2) ?? {};

/** `query`, `mutation` or `subscription`. */
export const operationOf = (args: unknown[]): string | undefined =>
  (args.at(-1) as { operation?: { operation: string } } | undefined)?.operation?.operation;

function requestOf(args: unknown[]): Request | undefined {
  const { req, extra, request, reply } = contextOf(args);
  return (req?.extra ?? extra)?.request ?? req ?? request ?? reply?.request;
}

/** An app may make its `req` out of what a client sent. That has no socket, as no payload holds a function. */
const socketOf = (request: Request | undefined): Socket | undefined =>
  typeof request?.socket?.once === 'function' ? request.socket : undefined;

/** Mercurius adds a subscriber's connection parameters to the parsed headers, but not to the raw ones. */
const wasForwarded = ({ rawHeaders }: IncomingMessage): boolean =>
  rawHeaders.some((text, i) => i % 2 === 0 && text.toLowerCase() === 'x-forwarded-for');

function responseOf(args: unknown[]): HttpResponse | undefined {
  const { req, res, reply } = contextOf(args);
  // A subscription's context may hold something that only looks like a reply.
  return [req?.res, res, reply].find(
    (response) => response && typeof rawOf(response)?.setHeader === 'function',
  );
}

export const graphql: Transport = {
  ...foreign,
  isLimitedByDefault: true,
  request: requestOf,
  response: responseOf,
  token: (args) => args.at(-1) as object,

  origin(request: Request | undefined) {
    const socket = socketOf(request);
    return socket && (request!.ws && request!.raw && !wasForwarded(request!.raw) ? { socket } : request);
  },

  connection(args) {
    const response = responseOf(args);
    return response ? connectionOf(response) : socketConnection(socketOf(requestOf(args)));
  },

  translate(exception, args) {
    setRetryAfter(responseOf(args), exception);
    return new GraphqlLimitError(exception);
  },
};

/** Answers a whole HTTP request in GraphQL's place. */
export function answerAsGraphql(response: ServerResponse, exception: LimitException): void {
  const { message, ...extensions } = exception.getResponse();
  response.writeHead(extensions.statusCode, { 'content-type': 'application/json; charset=utf-8' });
  response.end(JSON.stringify({ errors: [{ message, extensions }] }));
}
