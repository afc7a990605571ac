import type { ServerResponse } from 'node:http';
import { type Handler, kindOf } from '../discovery.js';
import { type HttpResponse, rawOf } from '../transports/http-response.js';

/** How Nest's metadata begins the key of a `@Res()` parameter. In a resolver the same number means `@Context()`. */
const RESPONSE_PARAMETER = '1:';

/** Nest sends its headers before the handler has given anything, so they say nothing of the handler. */
export const isEventStream = (handler: Handler): boolean => Reflect.hasMetadata('__sse__', handler);

/** Where a route's handler takes `@Res()`, if it does and could write to it. */
export function responseParameterOf(
  prototype: object,
  key: string | symbol,
): { index: number; isPassthrough: boolean } | undefined {
  const handler: Handler = Reflect.get(prototype, key);
  if (kindOf(handler) !== 'route' || isEventStream(handler)) return undefined;
  const metadataOf = (name: string) => Reflect.getMetadata(name, prototype.constructor, key);
  const found = Object.keys(metadataOf('__routeArguments__') ?? {}).find((parameter) =>
    parameter.startsWith(RESPONSE_PARAMETER),
  );
  if (!found) return undefined;
  const index = Number(found.slice(RESPONSE_PARAMETER.length));
  return { index, isPassthrough: Boolean(metadataOf('__responsePassthrough__')) };
}

/** Calls back once, when the response's first byte is written. Node has no event for that. */
export function watchResponse(response: HttpResponse | undefined, onBegun: (isGood: boolean) => void): void {
  const raw: Partial<ServerResponse> | undefined = response && rawOf(response);
  // Every way to send the headers goes through `writeHead`. Middleware may have sent them already.
  const name = raw?.headersSent ? 'write' : 'writeHead';
  const original = raw?.[name];
  // A unit test may call the handler with a stub.
  if (!raw || !original) return;
  let hasBegun = false;
  raw[name] = function (this: ServerResponse, ...args: unknown[]) {
    const result = Reflect.apply(original, this, args);
    if (!hasBegun) {
      hasBegun = true;
      onBegun(this.statusCode < 400);
    }
    return result;
  };
}
