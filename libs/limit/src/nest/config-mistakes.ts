import type { InjectionToken, Provider } from '@nestjs/common';

/** Nest calls `new` on any function in `@UseGuards` or `@UseInterceptors`, and passes over a result that is neither. */
export function refuseNew(newTarget: unknown, advice: string): void {
  if (newTarget) throw new TypeError(advice);
}

/** Stops start-up, unless the module's `register()` has replaced this provider. A bare import would do nothing. */
export const needsRegister = (provide: InjectionToken, module: string): Provider => ({
  provide,
  useFactory: () => {
    throw new Error(`${module} is imported without register(). Import ${module}.register(…)`);
  },
});
