import {
  breakOff,
  connectionOf,
  type HttpResponse,
  rawOf,
  setHeader,
  setRetryAfter,
} from './http-response.js';
import type { Origin, Transport } from './transport.js';

/** Express's response and Fastify's reply. Middleware under Fastify has Node's own. */
interface Sender {
  status(code: number): { send(body: unknown): void };
}

export const http: Transport = {
  isLimitedByDefault: true,
  request: (args) => args[0],
  origin: (request) => request as Origin,
  response: (args) => args[1] as HttpResponse,
  connection: (args) => connectionOf(args[1] as HttpResponse),
  token: (args) => args[0] as object,

  translate(exception, args) {
    setRetryAfter(args[1] as HttpResponse, exception);
    return exception;
  },

  report(exception, host) {
    const response = host.getArgByIndex<HttpResponse & Partial<Sender>>(1);
    const [raw, status, body] = [rawOf(response), exception.getStatus(), exception.getResponse()];
    setRetryAfter(response, exception);
    // The handler may have announced another type, or a download.
    if (!raw.headersSent) response.removeHeader('content-disposition');
    setHeader(response, 'content-type', 'application/json; charset=utf-8');
    if (raw.headersSent) breakOff(raw, exception);
    else if (response.status) response.status(status).send(body);
    else raw.writeHead(status).end(JSON.stringify(body));
  },
};
