import { AsyncLocalStorage } from 'node:async_hooks';
import { defer, Observable } from 'rxjs';
import type { Breaker } from '../breakers/breaker.js';
import { show } from '../log.js';
import { type Publisher, withHeaders } from '../nest/internals/client-headers.js';
import { Client, type Outgoing } from './client.js';
import type { ClientOptions } from './client-options.js';
import { type GrpcClient, protectGrpc } from './grpc.js';

/** An outgoing message or gRPC call, as a protected client's functions get it. */
export interface RpcRequest<Data = unknown> {
  /** For gRPC, `Service.method`, with the method's name as it was called. */
  readonly pattern: unknown;
  readonly data: Data;
  /** Of a gRPC call that was given any. */
  readonly metadata?: { get(key: string): unknown[] };
}

/** A `ClientProxy` or a `ClientGrpc`. */
export type RpcClient =
  { send(pattern: never, data: never): unknown } | { getService(name: string): unknown };

interface MessageClient extends Publisher {
  send(pattern: unknown, data: unknown): Observable<unknown>;
}

const protections = new WeakMap<object, Client>();
/** The headers of the message that is being sent. `send` connects first, and passes nothing else on to `publish`. */
const sending = new AsyncLocalStorage<Record<string, string> | undefined>();

/**
 * Sends the calls of a `ClientProxy`'s `send`, or of the services that a `ClientGrpc` gives from now on, through the
 * breaker, in place of any earlier protection. Gives the client.
 */
export function protectClient<T extends RpcClient, Data = unknown>(
  client: T,
  breaker: Breaker,
  options?: ClientOptions<RpcRequest<Data>, unknown>,
): T {
  const isGrpc = typeof (client as Partial<GrpcClient> | undefined)?.getService === 'function';
  if (!isGrpc && typeof (client as Partial<MessageClient> | undefined)?.send !== 'function') {
    throw new TypeError(`protectClient takes a ClientProxy or a ClientGrpc, but got ${show(client)}`);
  }
  const isWrapped = protections.has(client);
  protections.set(client, new Client('protectClient', breaker, options, 'observable'));
  if (isWrapped) return client;
  const protection = (): Client => protections.get(client)!;
  const host = hostOf(client);
  if (isGrpc) protectGrpc(client as unknown as GrpcClient, protection, host);
  else protectMessages(client as unknown as MessageClient, protection, host);
  return client;
}

function protectMessages(client: MessageClient, protection: () => Client, host: string | undefined): void {
  const send = client.send.bind(client);
  const publish: Publisher['publish'] = Reflect.get(client, 'publish');

  client.publish = (given, callback) => {
    const headers = sending.getStore();
    const [self, packet] = headers ? withHeaders(client, given, headers) : [client, given];
    return publish.call(self, packet, callback);
  };

  client.send = (pattern, data) => {
    // Nest refuses these itself, which says nothing of the dependency.
    if ([pattern, data].some((given) => given === undefined || given === null)) return send(pattern, data);
    const outgoing: Outgoing = {
      request: { pattern, data },
      host,
      send: (_, headers) =>
        new Observable((caller) => sending.run(headers, () => send(pattern, data).subscribe(caller))),
    };
    return defer(() => protection().call(outgoing) as Observable<unknown>);
  };
}

/** The first server or broker, without a user's name or password. */
function hostOf(client: object): string | undefined {
  const { host, port, url, urls, servers, brokers } = { ...Object(client).options, ...client };
  const [first] = [url ?? urls ?? servers ?? brokers].flat();
  if (typeof first !== 'string') return host && `${host}:${port}`;
  const withoutCredentials = first.replace(/^(\w+:\/+)?(.*@)?/, '');
  return withoutCredentials.split(/[/?]/)[0];
}
