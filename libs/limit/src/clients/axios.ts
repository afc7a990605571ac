import type * as Axios from 'axios';
import { Readable } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import { isArrayBuffer } from 'node:util/types';
import type { Breaker } from '../breakers/breaker.js';
import { LONGEST_EXCEPTION_BYTES } from '../breakers/call/responses.js';
import type { RunningAttempt } from '../breakers/call/work.js';
import { relayedFrom } from '../context/relayed.js';
import { log, show } from '../log.js';
import { onAbort } from '../time/abort.js';
import type { ClientOptions } from './client-options.js';
import { Client, isRepeatable, type Outgoing } from './client.js';

/** An axios instance, such as `HttpService.axiosRef`. */
export interface AxiosClient {
  readonly interceptors: { readonly request: object };
  getUri(config?: never): string;
}

/** The config of an outgoing request, as axios's request interceptors have left it. */
export interface AxiosRequest {
  readonly url?: string;
  readonly baseURL?: string;
  /** In lower case. */
  readonly method?: string;
  readonly params?: Record<string, unknown>;
  readonly headers: Record<string, string | undefined> & { get(name: string): string | undefined };
  /** As it is sent, so JSON is text. */
  readonly data?: unknown;
}

type Config = Axios.InternalAxiosRequestConfig;
type Reply = Axios.AxiosResponse<unknown>;
type Failure = Partial<Axios.AxiosError>;

/** Each reply's body before axios parsed it. */
const rawBodies = new WeakMap<Reply, unknown>();
const protections = new WeakMap<Axios.AxiosInstance, { interceptor: number; breaker: string }>();

/**
 * Sends an axios instance's requests through the breaker, in place of any earlier protection, and gives the instance.
 * Its interceptors run once for a call. A fallback gives a response, such as `{ data }`.
 */
export function protectAxios<T extends AxiosClient>(
  axios: T,
  breaker: Breaker,
  options?: ClientOptions<AxiosRequest, unknown>,
): T {
  const instance = axios as unknown as Axios.AxiosInstance;
  if (typeof instance?.create !== 'function' || !instance.interceptors)
    throw new TypeError(
      `protectAxios takes an axios instance, such as HttpService.axiosRef, but got ${show(axios)}`,
    );
  const client = new Client('protectAxios', breaker, options);
  // Attempts go through an instance that adds nothing to a config, as that is the way to reach axios's own adapters.
  const bare = instance.create();
  for (const name of Object.keys(bare.defaults)) Reflect.deleteProperty(bare.defaults, name);

  function protect(config: Config): Config {
    const { adapter } = config;
    config.adapter = (final) => new AxiosCall(client, bare, { ...final, adapter }).dispatch(final);
    return config;
  }

  const earlier = protections.get(instance);
  if (earlier) instance.interceptors.request.eject(earlier.interceptor);
  const interceptor = instance.interceptors.request.use(protect, null, { synchronous: true });
  protections.set(instance, { interceptor, breaker: breaker.name });

  const remedy =
    'Give each dependency an instance of its own, with HttpModule.register({}) or axios.create()';
  if (earlier && earlier.breaker !== breaker.name)
    log.warn(
      `${show(breaker.name)} takes the place of ${show(earlier.breaker)} on an axios instance. ${remedy}`,
    );
  else if ('Axios' in instance)
    log.warn(`${show(breaker.name)} protects the global axios, which all of the process uses. ${remedy}`);
  return axios;
}

class AxiosCall implements Outgoing {
  signal: AbortSignal | undefined;
  /** Of the latest attempt, if it failed by its status. */
  private failed?: Reply;

  constructor(
    private readonly client: Client,
    private readonly bare: Axios.AxiosInstance,
    /** The caller's config, with nothing of ours in it, as an interceptor may send it again. */
    readonly request: Config,
  ) {
    this.signal = request.signal as AbortSignal | undefined;
  }

  get host(): string {
    return new URL(this.bare.getUri(this.request)).host;
  }

  get givesStream(): boolean {
    return this.request.responseType === 'stream';
  }

  readonly canRepeat = (): boolean => {
    const { method = 'get', headers, data } = this.request;
    return isRepeatable(method, Boolean(headers.get('idempotency-key')), data);
  };

  readonly canFallBack = (error: unknown): boolean => !this.isAccepted(Object(error));

  readonly discard = (reply: unknown): void => void Object((reply as Reply | undefined)?.data).destroy?.();

  readonly statusOf = (reply: unknown): number => (reply as Reply).status;

  /** Interceptors change a response in place, so each caller's is parsed anew. */
  readonly copy = (value: unknown): Reply => {
    const reply = value as Reply;
    const { request } = this;
    const raw = rawBodies.get(reply);
    const data = transformsOf(request).reduce(
      (parsed, transform) =>
        transform.call(request, parsed, reply.headers as Config['headers'], reply.status),
      Buffer.isBuffer(raw) ? Buffer.from(raw) : isArrayBuffer(raw) ? raw.slice(0) : raw,
    );
    const copy = { ...reply, config: request, headers: { ...(reply.headers as object) }, data };
    rawBodies.set(copy, raw);
    return copy;
  };

  /** The adapter's work. Attempts have parsed their responses, for the breaker's rules, so `outer` must not. */
  async dispatch(outer: Config): Promise<Reply> {
    const empty = { status: 200, data: undefined, headers: {}, config: this.request } as Reply;
    outer.transformResponse = [];
    const stopFollowing = this.followToken();
    try {
      const result = await this.client.call(this);
      const isReply = Object.hasOwn(Object(result), 'data') || typeof Object(result).status === 'number';
      const reply = (isReply ? result : { data: result }) as Partial<Reply>;
      if (this.failed?.data !== reply.data) this.discard(this.failed);
      return { ...empty, ...reply, config: this.request };
    } catch (thrown) {
      const error = this.own(Object(thrown));
      if (this.isAccepted(error)) return error.response!;
      if (error.isAxiosError) throw error;
      if (!error.response) throw thrown;
      // Nest's exceptions have a `response` too, which axios would take for its own and write to.
      outer.transformResponse = () => {
        throw thrown;
      };
      return { ...empty, status: 500 };
    } finally {
      // A stream's body is still to come.
      if (!this.givesStream) stopFollowing?.();
    }
  }

  async send(attempt: RunningAttempt, context: Record<string, string> | undefined): Promise<Reply> {
    const [request, { name, settings }] = [this.request, this.client.breaker];
    this.discard(this.failed);
    this.failed = undefined;
    let raw: unknown;
    try {
      const reply = await this.bare.request({
        ...request,
        ...(context && this.handingOn(context)),
        signal: attempt.signal,
        cancelToken: undefined,
        transformRequest: [],
        transformResponse: [(data: unknown) => (raw = data), ...transformsOf(request)],
        // So that a status is judged in one way, whether or not the caller wants it thrown.
        validateStatus: (status: number) => status < 400 && (request.validateStatus?.(status) ?? true),
      });
      rawBodies.set(reply, raw);
      return Object.assign(reply, { config: request });
    } catch (thrown) {
      const error: Failure = Object(thrown);
      const { response } = error;
      if (error.config) error.config = request;
      if (response) rawBodies.set((this.failed = Object.assign(response, { config: request })), raw);
      const exception =
        settings.internal && response && relayedFrom(await jsonOf(response), name, response.status);
      if (!exception) throw thrown;
      this.failed = undefined;
      throw exception;
    }
  }

  /** Makes a token, with which `HttpService` cancels, part of the caller's signal. Gives the way to stop. */
  private followToken(): (() => void) | undefined {
    const [{ cancelToken }, signal] = [this.request, this.signal];
    if (!cancelToken) return undefined;
    const controller = new AbortController();
    const cancel = (reason: unknown): void => controller.abort(reason);
    const stopListening = signal && onAbort(signal, () => cancel(signal.reason));
    if (signal?.aborted) cancel(signal.reason);
    cancelToken.subscribe(cancel);
    this.signal = controller.signal;
    return () => {
      stopListening?.();
      cancelToken.unsubscribe(cancel);
    };
  }

  /** Whether the caller takes this error's status for an answer. */
  private isAccepted({ isAxiosError, response }: Failure): boolean {
    const status = (isAxiosError && response?.status) || 0;
    return status >= 400 && (this.request.validateStatus?.(status) ?? true);
  }

  /** The error of a merged call has another caller's config and response, which interceptors change and send again. */
  private own(error: Failure): Failure {
    const { isAxiosError, config, response } = error;
    if (!isAxiosError || !this.client.settings.merge || config === this.request) return error;
    const copy = Object.create(Object.getPrototypeOf(error), Object.getOwnPropertyDescriptors(error));
    return Object.assign(copy, { config: this.request }, response && { response: this.copy(response) });
  }

  /** A redirect to another origin may lead to a third party. */
  private handingOn(context: Record<string, string>): Partial<Config> {
    const { request } = this;
    return {
      headers: { ...(request.headers as object), ...context } as Config['headers'],
      beforeRedirect: (target, ...rest) => {
        const ours = Object.keys(target.headers).filter((name) => name.toLowerCase() in context);
        if (new URL(target.href).host !== this.host) for (const name of ours) delete target.headers[name];
        request.beforeRedirect?.(target, ...rest);
      },
    };
  }
}

const transformsOf = ({ transformResponse = [] }: Config): Axios.AxiosResponseTransformer[] =>
  [transformResponse].flat();

/** The body may be text, bytes, a stream or what a mock gives. A stream is read only if it is as short as an exception. */
async function jsonOf(reply: Reply): Promise<unknown> {
  let raw = rawBodies.get(reply);
  if (raw instanceof Readable && Number(reply.headers['content-length']) <= LONGEST_EXCEPTION_BYTES)
    reply.data = Readable.from((raw = await buffer(raw)), { objectMode: false });
  return typeof raw === 'string' || ArrayBuffer.isView(raw)
    ? new Response(raw as string).json().catch(() => undefined)
    : raw;
}
