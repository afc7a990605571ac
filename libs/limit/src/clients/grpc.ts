import { catchError, defer, type Observable, throwError } from 'rxjs';
import { TIMEOUT_HEADER } from '../context/wire.js';
import { CallTimeoutException } from '../exceptions.js';
import { log, show } from '../log.js';
import type { Client } from './client.js';

interface Metadata {
  get(key: string): unknown[];
  set(key: string, value: string): void;
  clone(): Metadata;
}

interface CallOptions {
  readonly deadline?: Date | number;
}

/** grpc-js's client of one service, which also has a property for each method. */
interface Stub {
  makeUnaryRequest(path: string, ...rest: unknown[]): unknown;
}

interface Definition {
  readonly requestStream?: boolean;
  readonly responseStream?: boolean;
}

type Method = (...args: unknown[]) => Observable<unknown>;

/** Nest's `ClientGrpcProxy`. */
export interface GrpcClient {
  getService(name: string): Record<string, Method>;
  getClientByServiceName(name: string): Stub;
  readonly clients?: ReadonlyMap<string, Stub>;
}

const DEADLINE_EXCEEDED = 4;
/** gRPC's timer may fire this much before the time on the clock. */
const TIMER_SLACK_MS = 5;

export function protectGrpc(client: GrpcClient, protection: () => Client, host: string | undefined): void {
  for (const name of client.clients?.keys() ?? []) {
    log.warn(
      `The gRPC service ${show(name)} was taken from its client before protectClient, and that copy is not protected. Call getService afterwards`,
    );
  }
  const getService = client.getService.bind(client);
  client.getService = (service) => {
    const methods = Object.entries(getService(service));
    const stub = client.getClientByServiceName(service);
    const protect = (name: string, method: Method): Method => {
      const { requestStream, responseStream } = Reflect.get(stub, name) as Definition;
      return (data, ...rest) => {
        const metadata = rest.find(isMetadata);
        const options: CallOptions | undefined = rest.find(
          (each): each is object => Boolean(each) && each !== metadata,
        );

        function sendWith(headers: Record<string, string>): Observable<unknown> {
          const { [TIMEOUT_HEADER]: timeoutMs, ...others } = headers;
          // gRPC's deadline would cut a stream, while ours ends at the first value.
          if (timeoutMs === undefined || requestStream || responseStream)
            return method(data, metadataWith(stub, metadata, headers), options ?? {});
          const dueAt = Date.now() + Number(timeoutMs);
          const deadline = Math.min(dueAt, Number(options?.deadline ?? Infinity));
          const isOurs = (error: { code?: unknown }): boolean =>
            error?.code === DEADLINE_EXCEEDED && Date.now() > dueAt - TIMER_SLACK_MS;
          return method(data, metadataWith(stub, metadata, others), { ...options, deadline }).pipe(
            catchError((error) =>
              throwError(() => (isOurs(error) ? new CallTimeoutException(protection().breaker.name) : error)),
            ),
          );
        }

        return defer(
          () =>
            protection().call({
              request: { pattern: `${service}.${name}`, data, metadata },
              host,
              // The first attempt has read what the stream gave until then.
              isRepeatable: !requestStream,
              send: (_, headers) => (headers ? sendWith(headers) : method(data, ...rest)),
            }) as Observable<unknown>,
        );
      };
    };
    return Object.fromEntries(methods.map(([name, method]) => [name, protect(name, method)]));
  };
}

const isMetadata = (value: unknown): value is Metadata =>
  typeof (value as Partial<Metadata> | undefined)?.clone === 'function';

/** A copy, as the app's own may go on to other requests. Its values win. */
function metadataWith(stub: Stub, own: Metadata | undefined, headers: Record<string, string>): Metadata {
  const metadata = (own ?? emptyMetadataOf(stub)).clone();
  for (const [name, value] of Object.entries(headers))
    if (metadata.get(name).length === 0) metadata.set(name, value);
  return metadata;
}

const emptyByStub = new WeakMap<Stub, Metadata>();

/** It must come from the client's own copy of grpc-js, which hands one to the interceptor of a call. This call goes no further. */
function emptyMetadataOf(stub: Stub): Metadata {
  if (!emptyByStub.has(stub)) {
    const ignore = (): void => {};
    const start = (metadata: Metadata): void => void emptyByStub.set(stub, metadata);
    const interceptors = [() => ({ start, sendMessage: ignore, halfClose: ignore })];
    stub.makeUnaryRequest('', ignore, ignore, {}, { interceptors }, ignore);
  }
  return emptyByStub.get(stub)!;
}
