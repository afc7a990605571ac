import {
  type CallHandler,
  type ExecutionContext,
  Inject,
  type NestInterceptor,
  SetMetadata,
  type Type,
} from '@nestjs/common';
import { catchError, finalize, type Observable } from 'rxjs';
import type { BreakerCore } from '../../breakers/breaker-core.js';
import { protect } from '../../breakers/call/protect.js';
import { policyOf, type Work } from '../../breakers/call/work.js';
import { BulkheadFullException, LimitException } from '../../exceptions.js';
import { confirmBill, refundBill, reopenBill } from '../bill.js';
import { variantsOf } from '../decorating.js';
import { isSse } from '../internals/metadata.js';
import { HANDLER_BREAKERS } from '../tokens.js';
import { callWhenAdmitted } from '../transports/events.js';
import { clientOf, refuse, transportOf } from '../transports/index.js';
import { isEvent } from '../transports/rpc.js';
import { verdictOnClient } from './client-faults.js';
import {
  HandlerBreakers,
  INTERCEPTOR_SCOPE,
  type InterceptorScope,
  interceptorScopesOf,
} from './handler-breakers.js';
import { givesPromise, HandlerResponse } from './handler-response.js';

/** A timeout cannot stop a handler, which may be an upload or a long poll, so there is none unless it is set. */
const POLICY = policyOf({ kind: 'observable', defaultTimeoutMs: 0, isHandler: true });

/** All the interceptors of one request get the same context, so it carries what they must know of each other. */
const PROGRESS = Symbol('progress');

interface Progress {
  /** The breakers of the interceptors that the request is in, from the outermost. */
  readonly applied: (BreakerCore | undefined)[];
  /** Whether the innermost of them has let the request through. */
  mayHaveRun: boolean;
  /** Of an event that may be held: to be called as each of them lets it through. */
  onPassed?: () => void;
  /** Of an event: whether it has got through all of them, now or before the app retried. */
  hasStarted?: boolean;
}

/** Wraps each handler in a breaker named `Class.handler`. */
@SetMetadata(INTERCEPTOR_SCOPE, {})
export class CircuitBreakerInterceptor implements NestInterceptor {
  readonly #breakers: HandlerBreakers;
  readonly #scope: InterceptorScope;

  /** @internal */
  constructor(@Inject(HANDLER_BREAKERS) breakers: HandlerBreakers) {
    if (!breakers) {
      throw new TypeError(
        'Nest must make a CircuitBreakerInterceptor: give the class to @UseInterceptors or APP_INTERCEPTOR',
      );
    }
    this.#breakers = breakers;
    [this.#scope] = interceptorScopesOf([new.target]);
  }

  /** An interceptor that uses a breaker from the module's `breakers`. */
  static for(name: string): Type<CircuitBreakerInterceptor> {
    return namedInterceptor([name], { name });
  }

  /** Called by Nest. */
  intercept(context: ExecutionContext, next: CallHandler<unknown>): Observable<unknown> {
    const { breakerFor, locals } = this.#breakers.get(context.getClass(), context.getHandler());
    const breaker = breakerFor(this.#scope);
    const progress = ((context as { [PROGRESS]?: Progress })[PROGRESS] ??= {
      applied: [],
      mayHaveRun: false,
    });
    const pass = (): Observable<unknown> => passThrough(breaker, context, next, progress);
    // Only the outermost answers for a refusal, so that the others still know one for what it is.
    if (progress.applied.length > 0) return pass();

    const { runtime } = this.#breakers;
    const fail = async (error: unknown): Promise<never> => {
      if (!(error instanceof LimitException)) throw error;
      // A handler that has run may have acknowledged its message, which must then not go back to the broker.
      if (!progress.mayHaveRun && !progress.hasStarted) return refuse({ exception: error, context, runtime });
      throw await transportOf(context).translate(error, context.getArgs());
    };
    const mayHold = isEvent(context) && !progress.hasStarted;
    const holding = mayHold ? [...new Set(breaker ? [breaker, ...locals] : locals)] : [];
    if (holding.length === 0) return pass().pipe(catchError(fail));

    // An event waits outside all of its breakers, so that it keeps no slot of one while another refuses it.
    const keys = holding.map(({ name }) => ({ kind: 'breaker' as const, policy: name }));
    return callWhenAdmitted(context, runtime, keys, (onStart) => {
      progress.onPassed = () => {
        progress.hasStarted ||= holding.every((each) => progress.applied.includes(each));
        if (progress.hasStarted) onStart();
      };
      return pass();
    }).pipe(catchError(fail));
  }
}

function passThrough(
  breaker: BreakerCore | undefined,
  context: ExecutionContext,
  next: CallHandler<unknown>,
  progress: Progress,
): Observable<unknown> {
  const { applied } = progress;
  const handle = (): Observable<unknown> => {
    progress.mayHaveRun = true;
    progress.onPassed?.();
    reopenBill(context);
    return next.handle();
  };
  progress.mayHaveRun = false;
  const answer = breaker && !applied.includes(breaker) ? guard(breaker, context, handle) : handle();
  const depth = applied.push(breaker) - 1;
  // Another interceptor further out may retry, and so come through here again.
  return answer.pipe(
    finalize(() => {
      applied.splice(depth);
      if (depth > 0) return;
      if (progress.mayHaveRun) confirmBill(context);
      // It may have been given up while it was queued, with no refusal. An event will come through again.
      else if (!isEvent(context)) refundBill(context);
    }),
  );
}

function guard(
  breaker: BreakerCore,
  context: ExecutionContext,
  handle: () => Observable<unknown>,
): Observable<unknown> {
  const mayWrite = context.getType() === 'http' && !isSse(context.getHandler());
  const response = mayWrite ? new HandlerResponse(context.getArgByIndex(1)) : undefined;
  const work: Work = {
    // Only the queue heeds a client's leaving. A running handler cannot be stopped, so it keeps its slot.
    run(attempt) {
      if (attempt.hasWaited && clientOf(context)?.isClosed) throw new BulkheadFullException(breaker.name);
      return response?.watch(handle, attempt) ?? handle();
    },
    isUnstoppable: () => givesPromise(context.getClass(), context.getHandler()),
    verdictOn: (error) =>
      response
        ? (response.verdictOn(error) ?? response.verdictByFilter(breaker, error))
        : verdictOnClient(context.getArgs(), error),
  };
  return protect(breaker, POLICY, work) as Observable<unknown>;
}

const namedInterceptor = variantsOf(CircuitBreakerInterceptor, INTERCEPTOR_SCOPE);
