import {
  type CallHandler,
  type CanActivate,
  type ExecutionContext,
  Inject,
  type NestInterceptor,
} from '@nestjs/common';
import { defer, from, mergeMap, type Observable, tap } from 'rxjs';
import { bindFirst } from '../internals/metadata.js';
import { rawOf } from '../transports/http-response.js';
import type { Admission } from './admission.js';
import { admissionOf, type Admissions, graphqlResponseOf } from './admissions.js';
import { releaseAtFirstValue } from './first-value.js';

/** @internal Nest prints a token that it cannot find, so this one names the remedy. */
export const ADMISSIONS = Symbol('LimitModule.forRoot(), imported by your root module');

/** @internal Holds a request at the gate on the event loop. It comes before every other guard. */
export class GateGuard implements CanActivate {
  constructor(@Inject(ADMISSIONS) private readonly admissions: Admissions) {}

  canActivate(context: ExecutionContext): boolean | Promise<boolean> {
    return (
      this.admissions
        .of(context)
        ?.passGate(context)
        ?.then(() => true) ?? true
    );
  }
}

/** @internal Holds a slot of the load group for an HTTP route. It comes after every other guard, as those may wait. */
export class RouteSlotGuard implements CanActivate {
  canActivate(context: ExecutionContext): boolean | Promise<boolean> {
    const admission = context.getType() === 'http' && admissionOf(context);
    if (!admission) return true;
    releaseAtFirstValue(rawOf(context.getArgByIndex(1)), admission.route.runtime.clock, admission.hold());
    return admission.takeSlot(context)?.then(() => true) ?? true;
  }
}

/** @internal The same for all other handlers, whose first value only an interceptor can see. */
export class SlotInterceptor implements NestInterceptor {
  constructor(@Inject(ADMISSIONS) private readonly admissions: Admissions) {}

  intercept(context: ExecutionContext, next: CallHandler<unknown>): Observable<unknown> {
    const admission = context.getType() !== 'http' && this.admissions.of(context);
    // Nest does not subscribe for a socket that has closed.
    return admission ? defer(() => this.handle(admission, context, next)) : next.handle();
  }

  private handle(
    admission: Admission,
    context: ExecutionContext,
    next: CallHandler<unknown>,
  ): Observable<unknown> {
    // Most of a GraphQL request's work is in the field resolvers, which run after this one has answered.
    const response = graphqlResponseOf(context);
    if (response && !response.destroyed && !admission.isHeld) {
      releaseAtFirstValue(response, admission.route.runtime.clock, admission.hold());
    }

    const release = admission.hold();
    const answered = (): void => release(true);
    const waiting = admission.takeSlot(context);
    const answer = waiting ? from(waiting).pipe(mergeMap(() => next.handle())) : next.handle();
    return answer.pipe(
      tap({ next: answered, error: answered, complete: answered, unsubscribe: () => release(false) }),
    );
  }
}

/**
 * Applies load shedding to a class where Nest runs no global guard: a hybrid app's microservice without
 * `inheritAppConfig`. It does no harm elsewhere.
 */
export function UseLoadShedding(): ClassDecorator {
  return (type) => {
    if (typeof type !== 'function') {
      throw new TypeError(
        '@UseLoadShedding goes on a class. To leave a handler out, give it @SkipLoadShedding',
      );
    }
    // Whatever the order of decorators, a refusal must cost no other guard's work, and no breaker may see it.
    bindFirst('guards', GateGuard, type);
    bindFirst('interceptors', SlotInterceptor, type);
  };
}
