import type { Type } from '@nestjs/common';
import { onGatewayServer } from '../internals/metadata.js';

const NAMES = Symbol('@ConnectionLimit');

/** @internal Each running app's way to take on a server, if the gateway is its own. A class may serve several apps. */
export const serverTakers = new Set<(gateway: object, server: object) => boolean>();
const taken = new WeakSet<object>();

/**
 * Applies declared limits to a gateway's handshakes, all or none: a rate limits new connections, and a slot is held
 * until the socket closes. The limits' functions get the handshake's HTTP request. It needs no guard.
 */
export function ConnectionLimit(...names: [string, ...string[]]): ClassDecorator {
  return (type) => {
    if (typeof type !== 'function')
      throw new TypeError(
        "@ConnectionLimit goes on a gateway's class. To limit its messages, use @RateLimit",
      );
    Reflect.defineMetadata(NAMES, [...names, ...(Reflect.getOwnMetadata(NAMES, type) ?? [])], type);
    onGatewayServer(type, 'connections', offer);
  };
}

/** Nest also hands the server to each instance of a request-scoped gateway, which no app knows. */
function offer(this: object, server: object): void {
  if ([...serverTakers].some((take) => take(this, server))) taken.add(server);
  if (!taken.has(server))
    throw new Error(
      `${this.constructor.name} has a @ConnectionLimit: import LimitModule.forRoot() in the root module`,
    );
}

/** @internal Those of the nearest class that has the decorator. */
export const connectionLimitsOn = (type: Type): string[] | undefined => Reflect.getMetadata(NAMES, type);
