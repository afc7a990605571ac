import {
  applyDecorators,
  type CallHandler,
  type CanActivate,
  type ExecutionContext,
  Inject,
  type NestInterceptor,
  UseGuards,
  UseInterceptors,
} from '@nestjs/common';
import { from, mergeMap, type Observable, tap } from 'rxjs';
import { type Admissions, graphqlResponseOf } from './admissions.js';

/** @internal Nest prints a token that it cannot find, so this one names the remedy. */
export const ADMISSIONS = Symbol('LimitModule.forRoot(), imported by your root module');

/** @internal Holds a request at the gate on the event loop. It comes before every other guard. */
export class SheddingGuard implements CanActivate {
  constructor(@Inject(ADMISSIONS) private readonly admissions: Admissions) {}

  canActivate(context: ExecutionContext): boolean | Promise<boolean> {
    const waiting = this.admissions.of(context)?.passGate(context);
    return waiting ? waiting.then(() => true) : true;
  }
}

/** @internal Holds a slot of the load group until the handler's first value, which no guard can see. */
export class SheddingInterceptor implements NestInterceptor {
  constructor(@Inject(ADMISSIONS) private readonly admissions: Admissions) {}

  intercept(context: ExecutionContext, next: CallHandler<unknown>): Observable<unknown> {
    const admission = this.admissions.of(context);
    if (!admission) return next.handle();

    // Most of a GraphQL request's work is in the field resolvers, which run after this one has answered.
    const response = graphqlResponseOf(context);
    if (response && !response.destroyed && !admission.isHeld) response.once('close', admission.hold());

    const release = admission.hold();
    const waiting = admission.takeSlot(context);
    const answer = waiting ? from(waiting).pipe(mergeMap(() => next.handle())) : next.handle();
    return answer.pipe(tap({ next: release, finalize: release }));
  }
}

/**
 * Applies load shedding where Nest runs no global guard: on a gateway before Nest 12, and in a hybrid app's
 * microservice without `inheritAppConfig`. It does no harm elsewhere.
 */
export function UseLoadShedding(): ClassDecorator & MethodDecorator {
  return applyDecorators(UseGuards(SheddingGuard), UseInterceptors(SheddingInterceptor));
}
