// Once these are bound on a class, Nest makes them for each later app that has the class, with or without the library.
import {
  type CallHandler,
  type CanActivate,
  type ExecutionContext,
  Inject,
  type NestInterceptor,
  Optional,
} from '@nestjs/common';
import { defer, type Observable } from 'rxjs';
import { Propagation } from './propagation.js';

/** Opens a request's context ahead of every other guard, and runs its handler within it. */
export class RequestEnhancer implements CanActivate, NestInterceptor {
  constructor(@Optional() @Inject(Propagation) private readonly propagation?: Propagation) {}

  canActivate(execution: ExecutionContext): boolean | Promise<never> {
    return this.propagation?.request(execution)?.check(execution) ?? true;
  }

  intercept(execution: ExecutionContext, next: CallHandler<unknown>): Observable<unknown> {
    return this.propagation?.request(execution)?.handle(execution, next, true) ?? next.handle();
  }
}

/** Runs an event's handler within its context. It comes behind all else, as an event may be held for hours. */
export class EventEnhancer implements NestInterceptor {
  constructor(@Optional() @Inject(Propagation) private readonly propagation?: Propagation) {}

  intercept(execution: ExecutionContext, next: CallHandler<unknown>): Observable<unknown> {
    return defer(() => this.propagation?.event(execution)?.handle(execution, next, false) ?? next.handle());
  }
}
