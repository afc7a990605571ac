import type { IncomingHttpHeaders, OutgoingHttpHeaders, ServerResponse } from 'node:http';

/** What the requests of all adapters have in common. */
export interface HttpRequest {
  readonly method: string;
  readonly url: string;
  readonly headers: IncomingHttpHeaders;
  readonly params: Record<string, string>;
  readonly body: unknown;
}

/** Node's own response, or Fastify's wrapper of it. */
export type HttpResponse = ServerResponse | { raw: ServerResponse; getHeaders(): OutgoingHttpHeaders };

const HEADERS = {
  'content-security-policy':
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; " +
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
  'x-content-type-options': 'nosniff',
  // Neither compression middleware nor nginx may hold the stream back, and no cache may answer past the guards.
  'cache-control': 'no-store, no-transform',
  'x-accel-buffering': 'no',
};

/** Writes the head, with any headers that the app has set, and gives Node's response for the body. */
export function begin(response: HttpResponse, status: number, type: string): ServerResponse {
  const raw = 'raw' in response ? response.raw : response;
  raw.writeHead(status, { ...response.getHeaders(), ...HEADERS, 'content-type': `${type}; charset=utf-8` });
  return raw;
}

export function send(response: HttpResponse, status: number, type: string, body: string): void {
  begin(response, status, type).end(body);
}

/** A JSON answer, which has the shape of Nest's own errors. */
export interface Answer {
  readonly statusCode: number;
  readonly message?: string;
  readonly [field: string]: unknown;
}

export function sendJson(response: HttpResponse, answer: Answer): void {
  send(response, answer.statusCode, 'application/json', JSON.stringify(answer));
}

/** Browsers send `Sec-Fetch-Site` only over HTTPS and to localhost. A client that sends neither header is no browser. */
export function isSameOrigin({ headers }: HttpRequest): boolean {
  const { 'sec-fetch-site': site, origin, host } = headers;
  if (site) return site === 'same-origin';
  return !origin || (URL.canParse(origin) && new URL(origin).host === host?.toLowerCase());
}

export const isJson = ({ headers }: HttpRequest): boolean =>
  /^application\/json\s*(;|$)/i.test(headers['content-type'] ?? '');
