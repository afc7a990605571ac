import type { CallOptions, Client as Stub, Metadata, MethodDefinition } from '@grpc/grpc-js';
import { catchError, defer, type Observable } from 'rxjs';
import { TIMEOUT_HEADER } from '../context/wire.js';
import { CallTimeoutException } from '../exceptions.js';
import { log, show } from '../log.js';
import type { Client } from './client.js';

type Method = (...args: unknown[]) => Observable<unknown>;

/** Nest's `ClientGrpcProxy`. */
export interface GrpcClient {
  getService(name: string): Record<string, Method>;
  getClientByServiceName(name: string): Stub & Record<string, MethodDefinition<unknown, unknown>>;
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

  function protect(service: string, name: string, method: Method): Method {
    const stub = client.getClientByServiceName(service);
    const { requestStream, responseStream } = stub[name];
    return (data, ...rest) => {
      const metadata = rest.find(isMetadata);
      const options: CallOptions = rest.find((each) => each && each !== metadata) ?? {};

      function send(_: unknown, headers: Record<string, string> | undefined): Observable<unknown> {
        if (!headers) return method(data, ...rest);
        const { [TIMEOUT_HEADER]: timeoutMs, ...others } = headers;
        // gRPC's deadline would cut a stream, while ours ends at the first value.
        if (timeoutMs === undefined || requestStream || responseStream)
          return method(data, metadataWith(stub, metadata, headers), options);
        const dueAt = Date.now() + Number(timeoutMs);
        const deadline = Math.min(dueAt, Number(options.deadline ?? Infinity));
        return method(data, metadataWith(stub, metadata, others), { ...options, deadline }).pipe(
          catchError((error) => {
            const isOurs = error?.code === DEADLINE_EXCEEDED && Date.now() > dueAt - TIMER_SLACK_MS;
            throw isOurs ? new CallTimeoutException(protection().breaker.name) : error;
          }),
        );
      }

      const request = { pattern: `${service}.${name}`, data, metadata };
      // The first attempt has read what a stream of requests gave until then.
      const outgoing = { request, host, canRepeat: () => !requestStream, send };
      return defer(() => protection().call(outgoing) as Observable<unknown>);
    };
  }

  const getService = client.getService.bind(client);
  client.getService = (service) => {
    const methods = Object.entries(getService(service));
    return Object.fromEntries(methods.map(([name, method]) => [name, protect(service, name, method)]));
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
    const ignore = (): never => undefined as never;
    const start = (metadata: Metadata): void => void emptyByStub.set(stub, metadata);
    const interceptor = () => ({ start, sendMessage: ignore, halfClose: ignore }) as never;
    stub.makeUnaryRequest('', ignore, ignore, {}, { interceptors: [interceptor] }, ignore);
  }
  return emptyByStub.get(stub)!;
}
