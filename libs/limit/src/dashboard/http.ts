import type { IncomingHttpHeaders, OutgoingHttpHeaders, ServerResponse } from 'node:http';
import type { Observable } from 'rxjs';
import { LimitException } from '../exceptions.js';
import { onResponseEnd } from '../nest/transports/http-response.js';
import type { Clock } from '../time/clock.js';

/** A viewer that takes no view for this many seconds is cut off. Its page, if it lives, connects again. */
const MOST_MISSED = 30;
/** A stream ends after this long, so that a viewer who has lost the right to it meets the guards again. */
const LIFETIME_MS = 50_000;
/** Tells the page that the end is no fault. */
const RENEW = 'event: renew\ndata:\n\n';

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
function begin(response: HttpResponse, status: number, type: string): ServerResponse {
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
function isSameOrigin({ headers }: HttpRequest): boolean {
  const { 'sec-fetch-site': site, origin, host } = headers;
  if (site) return site === 'same-origin';
  return !origin || (URL.canParse(origin) && new URL(origin).host === host?.toLowerCase());
}

/** Never rejects: what went wrong is for the operator to read, and an app's exception filter might hide it. */
export async function answerPost(
  request: HttpRequest,
  handle: (body: unknown) => Promise<object>,
): Promise<Answer> {
  if (!isSameOrigin(request))
    return { statusCode: 403, message: "An action must come from the dashboard's own origin" };
  if (!/^application\/json\s*(;|$)/i.test(request.headers['content-type'] ?? ''))
    return { statusCode: 415, message: 'An action must be sent as application/json' };
  if (request.body === undefined)
    return { statusCode: 400, message: "The action has no body. Is the app's JSON body parser off?" };
  try {
    return { statusCode: 200, ...(await handle(request.body)) };
  } catch (error) {
    const statusCode = error instanceof LimitException ? error.getStatus() : 400;
    return { statusCode, message: (error as Error).message };
  }
}

/** Sends views as server-sent events. */
export function sendViews(
  request: HttpRequest,
  response: HttpResponse,
  views$: Observable<object>,
  clock: Clock,
): void {
  const stream = begin(response, 200, 'text/event-stream');
  // The viewer may have left while the guards ran.
  if (request.method === 'HEAD' || stream.destroyed) return void stream.end();
  stream.write(': connected\n\n');

  const endsAt = clock.now() + LIFETIME_MS;
  let isBehind = false;
  let missed = 0;
  stream.on('drain', () => (isBehind = false));
  const cutOff = (): void => {
    subscription.unsubscribe();
    stream.destroy();
  };
  const subscription = views$.subscribe({
    next: (view) => {
      if (stream.writableEnded) return cutOff();
      // Each view is complete, so a viewer who has not taken the last one loses nothing by skipping this one.
      missed = isBehind ? missed + 1 : 0;
      if (!isBehind) isBehind = !stream.write(`data: ${JSON.stringify(view)}\n\n`);
      if (missed >= MOST_MISSED) cutOff();
      else if (clock.now() >= endsAt) stream.end(RENEW);
    },
    // `end` would wait for a slow viewer, and the server's `close` with it.
    complete: () => stream.destroy(),
  });
  onResponseEnd(stream, () => subscription.unsubscribe());
}
