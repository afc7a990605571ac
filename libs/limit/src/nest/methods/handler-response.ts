import type { ServerResponse } from 'node:http';
import type { Http2ServerResponse } from 'node:http2';
import type { OnResponseBegun } from '../../breakers/call/work.js';
import { type Handler, kindOf } from '../discovery.js';
import { isSse, resParameterOf } from '../internals/metadata.js';
import { type HttpResponse, isCancelled, rawOf } from '../transports/http-response.js';

const HEAD_WRITERS = ['writeHead'] as const;
const BODY_WRITERS = ['write', 'end'] as const;

/** Nest sends its headers before the handler has given anything, so they say nothing of the handler. */
export const isEventStream = (handler: Handler): boolean => isSse(handler);

/** Where a route's handler takes `@Res()`, if it does and could write to it. */
export function responseParameterOf(
  prototype: object,
  key: string | symbol,
): { index: number; isPassthrough: boolean } | undefined {
  const handler: Handler = Reflect.get(prototype, key);
  return kindOf(handler) === 'route' && !isSse(handler) ? resParameterOf(prototype, key) : undefined;
}

/** Calls back once, when the response's first byte is written. Node has no event for that. */
export function watchResponse(response: HttpResponse | undefined, onBegun: OnResponseBegun): void {
  const raw = response && rawOf(response);
  if (!raw) return;
  let hasBegun = false;
  // Every way to send the headers goes through `writeHead`. Middleware may have sent them already.
  for (const name of raw.headersSent ? BODY_WRITERS : HEAD_WRITERS) {
    const original = (raw as Partial<ServerResponse>)[name];
    // A unit test may call the handler with a stub.
    if (!original) continue;
    raw[name] = function (this: ServerResponse, ...args: unknown[]) {
      const result = Reflect.apply(original, this, args);
      if (hasBegun) return result;
      hasBegun = true;
      const onLeft = onBegun(this.statusCode < 400);
      if (onLeft) raw.once?.('close', () => isLeftByClient(raw) && onLeft());
      return result;
    };
  }
}

/** For a response that has closed. One that the handler or its pipeline broke off has their error. */
function isLeftByClient(raw: ServerResponse | Http2ServerResponse): boolean {
  const { errored } = 'stream' in raw ? raw.stream : raw;
  return !errored && (isCancelled(raw) || !raw.writableFinished);
}
