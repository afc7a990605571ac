// Ways to bind a guard or an interceptor that Nest's public API lacks.
import type { CanActivate, ExecutionContext, NestInterceptor } from '@nestjs/common';
import type { ApplicationConfig, ModulesContainer } from '@nestjs/core';
import type { Observable } from 'rxjs';

/** Puts a global guard and interceptor ahead of all others. Nest hands out its own lists. */
export function bindGlobalFirst(app: ApplicationConfig, enhancer: CanActivate & NestInterceptor): void {
  app.getGlobalGuards().unshift(enhancer);
  app.getGlobalInterceptors().unshift(enhancer);
}

/** Gives an app its instance of an enhancer whose class is bound after Nest's scan. */
export function provideEnhancer(modules: ModulesContainer, enhancer: CanActivate | NestInterceptor): void {
  const provide = enhancer.constructor;
  for (const module of modules.values()) {
    if (!module.injectables.has(provide))
      module.addInjectable(
        { provide, useValue: enhancer },
        'canActivate' in enhancer ? 'guard' : 'interceptor',
      );
  }
}

/** Wraps the guards too of each message of a microservice. Nest has such hooks from version 12. */
export function aroundMessages(
  app: ApplicationConfig,
  hook: (execution: ExecutionContext, next: () => Observable<unknown>) => Observable<unknown>,
): void {
  app.registerPreRequestHook?.(hook);
}
