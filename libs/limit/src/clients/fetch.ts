import type { Breaker } from '../breakers/breaker.js';
import { Client, isRepeatable, isStreamed, type Outgoing } from './client.js';
import type { ClientOptions } from './client-options.js';
import { watchBody } from './fetch-body.js';
import { fetchWithContext } from './fetch-redirects.js';

type Input = Parameters<typeof fetch>[0];

/** Marks an attempt, as the global `fetch` that it goes to may be a protected one too. */
const IS_ATTEMPT = Symbol('attempt');

/** Gives a function like `fetch`, whose calls go through the breaker. A response is returned whatever its status. */
export function protectFetch(breaker: Breaker, options?: ClientOptions<Request, Response>): typeof fetch {
  const client = new Client('protectFetch', breaker, options);
  const earlier = globalThis.fetch;
  return async (input, init) => {
    if (init && IS_ATTEMPT in init) return earlier(input, init);
    const body = init?.body ? undefined : bodyOf(input);
    const given = body ? { ...init, body: await body } : (init ?? {});
    return client.call(outgoingOf(client, input, given)) as Promise<Response>;
  };
}

/** The body of a `Request`, unless it was made from a stream, which the standard refuses under `no-cors`. */
function bodyOf(input: Input): Promise<Blob> | undefined {
  if (!(input instanceof Request) || !input.body) return undefined;
  try {
    return new Request(input, { method: 'POST', mode: 'no-cors', signal: null }).blob();
  } catch {
    return undefined;
  }
}

function outgoingOf({ breaker }: Client, input: Input, given: RequestInit): Outgoing {
  // A `Request` says all that the second argument does not.
  const base = typeof input === 'object' && 'url' in input ? input : undefined;
  const { signal = base?.signal } = given;
  const method = given.method ?? base?.method ?? 'GET';
  const [headers, body] = [given.headers ?? base?.headers, given.body ?? base?.body];
  // A bad address is thrown here, and so counts against no dependency.
  const url = new URL(base?.url ?? (input as string));
  let request: Request | undefined;

  return {
    signal: signal ?? undefined,
    host: url.host,
    // A stream is left out, as only the attempt may read it.
    get request() {
      return (request ??= new Request(url, { method, headers, body: isStreamed(body) ? null : body }));
    },
    canRepeat: () => isRepeatable(method, new Headers(headers).has('idempotency-key'), body),
    async send(attempt, context) {
      const own = { ...given, signal: attempt.signal, [IS_ATTEMPT]: true };
      const send = (more?: RequestInit): Promise<Response> => fetch(input, { ...own, ...more });
      const whole = { ...own, method, headers, body, redirect: given.redirect ?? base?.redirect };
      return watchBody(
        await (context ? fetchWithContext(send, url, whole, context) : send()),
        attempt,
        breaker,
      );
    },
  };
}
