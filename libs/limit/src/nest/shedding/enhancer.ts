import {
  type CallHandler,
  type CanActivate,
  type ExecutionContext,
  Inject,
  type NestInterceptor,
  Optional,
} from '@nestjs/common';
import { defer, finalize, from, mergeMap, type Observable, tap } from 'rxjs';
import { bindFirst } from '../internals/metadata.js';
import { releaseAtFirstValue } from './first-value.js';
import type { ShedRequest } from './shed-request.js';
import { responseOf, ShedRequests } from './shed-requests.js';

const admit = (): boolean => true;

/** @internal Once it is bound on a class, Nest makes it for each later app that has the class, with or without the library. */
export class SheddingEnhancer implements CanActivate, NestInterceptor {
  constructor(@Optional() @Inject(ShedRequests) private readonly requests?: ShedRequests) {}

  /** Holds a request at the gate, ahead of the app's guards. They may use the dependency too, so it takes a slot as well. */
  canActivate(execution: ExecutionContext): boolean | Promise<boolean> {
    const request = this.requests?.of(execution);
    if (!request) return true;
    const atGate = request.passGate(execution);
    return (atGate?.then(() => enter(request, execution)) ?? enter(request, execution))?.then(admit) ?? true;
  }

  /** Takes the slot of a request that has no HTTP response, as only an interceptor can see the end of one. */
  intercept(execution: ExecutionContext, next: CallHandler<unknown>): Observable<unknown> {
    const request = !responseOf(execution) && this.requests?.of(execution);
    if (!request) return next.handle();
    // An interceptor further out may never subscribe.
    return defer(() => {
      const release = request.hold();
      const answered = (): void => release('answered');
      const waiting = request.takeSlot(execution);
      const answer = waiting ? from(waiting).pipe(mergeMap(() => next.handle())) : next.handle();
      return answer.pipe(
        tap({ next: answered, complete: answered, error: () => release('failed') }),
        finalize(release),
      );
    });
  }
}

/** Most of a GraphQL request's work is in the field resolvers, so it too holds its slot until the response. */
function enter(request: ShedRequest, execution: ExecutionContext): Promise<void> | undefined {
  const response = responseOf(execution);
  if (!response) return undefined;
  if (!request.wasHeld) releaseAtFirstValue(response, request.route.shedder.runtime.clock, request.hold());
  return request.takeSlot(execution);
}

/**
 * Applies load shedding to a class that Nest's global guards may not reach. The module does so itself for every
 * gateway and microservice controller, except one that a factory provides.
 */
export function UseLoadShedding(): ClassDecorator {
  return (type) => {
    if (typeof type !== 'function') {
      throw new TypeError(
        '@UseLoadShedding goes on a class. To leave a handler out, give it @SkipLoadShedding',
      );
    }
    // Whatever the order of decorators, a refusal must cost no other guard's work, and no breaker may see it.
    bindFirst('guards', SheddingEnhancer, type);
    bindFirst('interceptors', SheddingEnhancer, type);
  };
}
