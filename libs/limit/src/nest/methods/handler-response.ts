import type { NestInterceptor, Type } from '@nestjs/common';
import type { ServerResponse } from 'node:http';
import type { Http2ServerResponse } from 'node:http2';
import { setImmediate } from 'node:timers';
import { types } from 'node:util';
import { isObservable, Observable, tap } from 'rxjs';
import type { BreakerCore } from '../../breakers/breaker-core.js';
import { streamOf } from '../../breakers/call/streams.js';
import { BEGUN, type RunningAttempt } from '../../breakers/call/work.js';
import { fieldsOf } from '../../breakers/failures/error-chain.js';
import { ownClassOf } from '../../breakers/failures/own-faults.js';
import { IGNORED, LEFT_EARLY, LEFT_MIDWAY, type Verdict } from '../../breakers/failures/verdict.js';
import { type Handler, kindOf, nameOf } from '../discovery.js';
import { isSse, resParameterOf } from '../internals/metadata.js';
import {
  connectionOf,
  type HttpResponse,
  isAnswered,
  isCancelled,
  onResponseEnd,
  rawOf,
} from '../transports/http-response.js';
import { isAbort, verdictOnClient } from './client-faults.js';

const HEAD_WRITERS = ['writeHead'] as const;
const BODY_WRITERS = ['write', 'end'] as const;
/** For each breaker, the classes of error that the app's exception filters last answered with a 4xx. */
const blamingClients = new WeakMap<BreakerCore, WeakSet<object>>();

/** Where a route's handler takes `@Res()`, if it could write to it. Under `@Sse()` Nest sends the headers by itself. */
export function responseParameterOf(
  prototype: object,
  key: string | symbol,
): { index: number; isPassthrough: boolean } | undefined {
  const handler: Handler = Reflect.get(prototype, key);
  return kindOf(handler) === 'route' && !isSse(handler) ? resParameterOf(prototype, key) : undefined;
}

/** Whether a handler answers with one promise. A wrapper hides its `async`, but not the type that the compiler recorded. */
export const givesPromise = (type: Type, handler: Handler): boolean =>
  !isSse(handler) &&
  (types.isAsyncFunction(handler) ||
    Reflect.getMetadata('design:returntype', type.prototype, nameOf(type, handler))?.name === 'Promise');

const isBody = (value: unknown): value is object =>
  !isObservable(value) && typeof (fieldsOf(value).getStream ?? fieldsOf(value).pipe) === 'function';

/** The bodies that decorated handlers have just returned, and how to end their attempts. */
const unsent = new WeakMap<object, () => void>();

/** A method's wrapper cannot reach the response, so this ends its attempt once the body has gone out. */
export const bodyInterceptor: NestInterceptor = {
  intercept: (context, next) =>
    next.handle().pipe(
      tap((value) => {
        const end = unsent.get(value);
        if (unsent.delete(value)) onResponseEnd(context.getArgByIndex(1), () => end!());
      }),
    ),
};

/** Keeps the attempt if its answer is a stream, for `bodyInterceptor`. A caller other than Nest gets no such hold. */
export function offerBody(answer: unknown, attempt: RunningAttempt): unknown {
  function offer(value: unknown): unknown {
    if (!isBody(value) || unsent.has(value)) return value;
    const end = attempt.extend();
    unsent.set(value, end);
    setImmediate(() => unsent.delete(value) && end());
    return value;
  }
  return isObservable(answer) ? answer.pipe(tap(offer)) : Promise.resolve(answer).then(offer);
}

/** Shows a breaker a handler's HTTP response as a stream, whose first value is the first byte. */
export class HandlerResponse {
  hasBegun = false;
  private wasLeftMidway = false;
  /** A unit test may call the handler with a stub, or with none. */
  private readonly raw: ServerResponse | undefined;

  constructor(response: HttpResponse | undefined) {
    const raw = response && rawOf(response);
    this.raw = typeof raw?.writeHead === 'function' && raw.req ? raw : undefined;
  }

  /** Runs the handler, and gives what it does. A bad status is no first value: how the handler ends decides. */
  watch(handle: () => unknown, attempt: RunningAttempt): Observable<unknown> {
    return new Observable((subscriber) => {
      if (this.raw) this.onFirstByte(this.raw, (status) => status < 400 && subscriber.next(BEGUN));
      return streamOf(handle()).subscribe(subscriber);
    }).pipe(tap((value) => this.holdForBody(value, attempt)));
  }

  /** A `StreamableFile`, a stream or a pipe is sent after the handler has ended, so the attempt lasts as long as the response. */
  private holdForBody(value: unknown, attempt: RunningAttempt): void {
    const { raw } = this;
    if (!raw || (!isBody(value) && !raw.listenerCount('unpipe'))) return;
    const end = attempt.extend();
    // A body that breaks is no failure: it may be a file that the client named.
    onResponseEnd(raw, () => end());
  }

  verdictOn(error: unknown): Verdict | undefined {
    const { raw } = this;
    if (!raw) return undefined;
    if (this.wasLeftMidway) return LEFT_MIDWAY;
    const hasLeft = !this.hasBegun && connectionOf(raw).isClosed && isLeftByClient(raw);
    return hasLeft && isAbort(error) ? LEFT_EARLY : verdictOnClient([raw.req], error);
  }

  /** A filter answers only after the attempt has been counted, so an error goes by the answer to the last of its class. */
  verdictByFilter(breaker: BreakerCore, error: unknown): Verdict | undefined {
    const { raw } = this;
    const type = ownClassOf(error);
    if (!raw || !type || this.hasBegun || breaker.settings.isFailure) return undefined;
    const classes = blamingClients.get(breaker) ?? new WeakSet();
    blamingClients.set(breaker, classes);
    this.onFirstByte(raw, (status) =>
      status >= 400 && status < 500 ? classes.add(type) : classes.delete(type),
    );
    return classes.has(type) ? IGNORED : undefined;
  }

  /** Node has no event for it. Every way to send the headers goes through `writeHead`, but middleware may have sent them. */
  private onFirstByte(raw: ServerResponse, listener: (status: number) => void): void {
    let isFirst = true;
    for (const name of raw.headersSent ? BODY_WRITERS : HEAD_WRITERS) {
      const original = raw[name];
      raw[name] = ((...args: unknown[]) => {
        const result: unknown = Reflect.apply(original, raw, args);
        if (!isFirst) return result;
        isFirst = false;
        this.hasBegun = true;
        onResponseEnd(raw, () => (this.wasLeftMidway = isLeftByClient(raw)));
        listener(raw.statusCode);
        return result;
      }) as never;
    }
  }
}

/** For a response that has closed. One that the handler or its pipeline broke off has their error. */
function isLeftByClient(raw: ServerResponse | Http2ServerResponse): boolean {
  const { errored } = 'stream' in raw ? raw.stream : raw;
  return !errored && (isCancelled(raw) || !isAnswered(raw as ServerResponse));
}
