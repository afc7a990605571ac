import { cancelBody } from '../breakers/call/responses.js';

// These are the Fetch standard's rules for a redirect.
const REDIRECTS = [301, 302, 303, 307, 308];
const MOST_REDIRECTS = 20;
const BODY_HEADERS = [
  'content-encoding',
  'content-language',
  'content-length',
  'content-location',
  'content-type',
];
const CREDENTIAL_HEADERS = ['authorization', 'cookie', 'host', 'proxy-authorization'];

/**
 * Sends a request with the headers of a context. `fetch` would take those along to wherever it is redirected, such as
 * a third party's file store, so redirects are followed here until one leaves the origin.
 */
export async function fetchWithContext(
  send: (more: RequestInit) => Promise<Response>,
  url: URL,
  init: RequestInit,
  context: Record<string, string>,
  redirects = 0,
): Promise<Response> {
  const headers = new Headers(init.headers);
  for (const [name, value] of Object.entries(context)) headers.set(name, value);
  if ((init.redirect ?? 'follow') !== 'follow') return send({ headers });
  const response = await send({ headers, redirect: 'manual' });
  const { status } = response;
  const location = REDIRECTS.includes(status) && response.headers.get('location');
  if (!location) return response;

  cancelBody(response);
  const target = new URL(location, url);
  if (redirects === MOST_REDIRECTS || !/^https?:$/.test(target.protocol)) {
    throw new TypeError('fetch failed', { cause: new Error('The redirect cannot be followed') });
  }
  const method = init.method!.toUpperCase();
  const becomesGet = status === 303 ? method !== 'HEAD' : status < 303 && method === 'POST';
  const isLeaving = target.origin !== url.origin;
  const dropped = [Object.keys(context), becomesGet ? BODY_HEADERS : [], isLeaving ? CREDENTIAL_HEADERS : []];
  for (const name of dropped.flat()) headers.delete(name);
  const next = { ...init, headers, ...(becomesGet && { method: 'GET', body: null }) };
  const resend = (more?: RequestInit): Promise<Response> => fetch(target, { ...next, ...more });
  const last = await (isLeaving ? resend() : fetchWithContext(resend, target, next, context, redirects + 1));
  return Object.defineProperty(last, 'redirected', { value: true });
}
