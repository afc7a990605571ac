import type { Breaker } from '../breakers/breaker.js';
import type { RunningAttempt } from '../breakers/call/work.js';
import { Client, isRepeatable, type Outgoing } from './client.js';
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
    return client.call(new FetchCall(client, input, given)) as Promise<Response>;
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

class FetchCall implements Outgoing {
  /** `fetch`'s own arguments, with all that a `Request` among them says. */
  private readonly url: URL;
  private readonly init: RequestInit;
  private described?: Request;

  constructor(
    private readonly client: Client,
    private readonly input: Input,
    private readonly given: RequestInit,
  ) {
    const request = typeof input === 'object' && 'url' in input ? input : undefined;
    // A bad address is thrown here, and so counts against no dependency.
    this.url = new URL(request?.url ?? (input as string));
    this.init = {
      ...given,
      method: given.method ?? request?.method ?? 'GET',
      headers: given.headers ?? request?.headers,
      body: given.body ?? request?.body,
      redirect: given.redirect ?? request?.redirect,
      signal: given.signal === undefined ? request?.signal : given.signal,
    };
  }

  get signal(): AbortSignal | undefined {
    return this.init.signal ?? undefined;
  }

  get host(): string {
    return this.url.host;
  }

  /** A stream is left out, as only the attempt may read it. */
  get request(): Request {
    const { method, headers, body } = this.init;
    return (this.described ??= new Request(this.url, {
      method,
      headers,
      body: isRepeatable('PUT', false, body) ? body : null,
    }));
  }

  get isRepeatable(): boolean {
    const { method, headers, body } = this.init;
    return isRepeatable(method!, new Headers(headers).has('idempotency-key'), body);
  }

  async send(attempt: RunningAttempt, context: Record<string, string> | undefined): Promise<Response> {
    const own = { signal: attempt.signal, [IS_ATTEMPT]: true };
    const send = (more?: RequestInit): Promise<Response> =>
      fetch(this.input, { ...this.given, ...own, ...more });
    const response = await (context
      ? fetchWithContext(send, this.url, { ...this.init, ...own }, context)
      : send());
    return watchBody(response, attempt, this.client.breaker);
  }
}
