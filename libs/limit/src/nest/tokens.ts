import type { InjectionToken, Provider } from '@nestjs/common';

export const OPTIONS = Symbol('options');

// What the guard, the interceptor and the counters inject. Nest prints a token that it cannot find, so these name the remedy.
const REMEDY = 'LimitModule.forRoot(), imported by your root module';
export const RUNTIME = Symbol(REMEDY);
export const ROUTES = Symbol(REMEDY);
export const HANDLER_BREAKERS = Symbol(REMEDY);

/** Stops start-up, unless the module's `register()` has replaced this provider. A bare import would do nothing. */
export const needsRegister = (provide: InjectionToken, module: string): Provider => ({
  provide,
  useFactory: () => {
    throw new Error(`${module} is imported without register(). Import ${module}.register(…)`);
  },
});
