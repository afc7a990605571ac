import type { Abstract, InjectionToken, Provider } from '@nestjs/common';
import { HttpAdapterHost, ModulesContainer } from '@nestjs/core';
import { CircuitBreakers } from '../breakers/breaker.js';
import { BreakerRegistry } from '../breakers/breaker-registry.js';
import { Configuration } from '../config/environments.js';
import { CurrentRequest } from '../context/current-request.js';
import { LimitEvents } from '../events.js';
import { LimitHealth } from '../health.js';
import { LimiterRegistry } from '../limits/limiter-registry.js';
import { RateLimiters } from '../limits/rate-limiter.js';
import { Runtime } from '../runtime.js';
import { LimitStorage } from '../storage/limit-storage.js';
import { MemoryStorage } from '../storage/memory-storage.js';
import { Clock } from '../time/clock.js';
import { checkApp, checkScope, IMPORT_ONCE } from './start-up/check-settings.js';
import { Propagation } from './context/propagation.js';
import { ConnectionLimits } from './connections/connection-limits.js';
import { classesOf } from './discovery.js';
import { Routes } from './guard/routes.js';
import { Throttle } from './guard/throttle.guard.js';
import { adoptInstances, watchFactories } from './internals/factory-providers.js';
import { Lifecycle } from './lifecycle.js';
import { AppLink, LINK, protectedClassLoaded$ } from './methods/app-link.js';
import { CircuitBreakerInterceptor } from './methods/circuit-breaker.interceptor.js';
import { HandlerBreakers } from './methods/handler-breakers.js';
import { MethodBinder } from './methods/method-binder.js';
import { SHEDDING_PROVIDERS } from './shedding/shedding.module.js';
import { ShutdownOrder } from './shutdown.js';
import { Surveyor } from './start-up/survey.js';
import { HANDLER_BREAKERS, OPTIONS, ROUTES, RUNTIME } from './tokens.js';
import { SERVER_HOOKS } from './transports/events.js';

type Instances<Classes> = { [I in keyof Classes]: Classes[I] extends Abstract<infer T> ? T : never };

const factory = <const Classes extends Abstract<unknown>[]>(
  provide: InjectionToken,
  inject: Classes,
  useFactory: (...parts: Instances<Classes>) => unknown,
): Provider => ({ provide, inject, useFactory: useFactory as () => unknown });

/** All the parts of the library for one app, and how they fit together. */
export const PROVIDERS: Provider[] = [
  // `forRoot` and `forRootAsync` replace this one.
  factory(OPTIONS, [], () => {
    throw new Error(`LimitModule is imported without forRoot() or forRootAsync(). ${IMPORT_ONCE}`);
  }),
  factory(Symbol('scope check'), [ModulesContainer], checkScope),
  { provide: Configuration, inject: [OPTIONS, ModulesContainer], useFactory: checkApp },
  factory(Clock, [Configuration], ({ settings }) => settings.clock ?? new Clock()),
  factory(LimitStorage, [Configuration], ({ settings }) => settings.storage ?? new MemoryStorage()),
  factory(
    Runtime,
    [Configuration, Clock, LimitStorage],
    ({ settings }, clock, storage) => new Runtime(settings.enabled, clock, storage),
  ),
  factory(
    LimiterRegistry,
    [Configuration, Runtime],
    ({ settings, options }, runtime) =>
      new LimiterRegistry(runtime, settings.onStorageError, options.limits, settings.ipv6Subnet),
  ),
  factory(
    BreakerRegistry,
    [Configuration, Runtime],
    ({ settings }, runtime) => new BreakerRegistry(runtime, settings.breakers),
  ),
  factory(
    Routes,
    [Runtime, Configuration, LimiterRegistry, ModulesContainer],
    (runtime, configuration, limiters, modules) =>
      new Routes(runtime, configuration, limiters, classesOf(modules)),
  ),
  factory(
    ConnectionLimits,
    [Routes, ModulesContainer],
    (routes, modules) => new ConnectionLimits(routes, modules),
  ),
  AppLink,
  factory(LINK, [AppLink], (link) => link.whenConnected()),
  factory(
    MethodBinder,
    [Runtime, Configuration, BreakerRegistry, LimiterRegistry, ModulesContainer, AppLink],
    (runtime, { options }, breakers, limiters, modules, link) => {
      const binder = new MethodBinder(runtime, options, breakers, limiters, classesOf(modules));
      link.connect(binder);
      runtime.limits = limiters;
      adoptInstances(modules, binder);
      const watching = protectedClassLoaded$.subscribe(() => watchFactories(modules, binder));
      runtime.onStop(() => watching.unsubscribe());
      return binder;
    },
  ),
  factory(
    HandlerBreakers,
    [Runtime, BreakerRegistry, MethodBinder],
    (runtime, breakers, binder) => new HandlerBreakers(runtime, breakers, binder.names),
  ),
  // Users get the registries only once the decorators have added their limits and breakers.
  factory(RateLimiters, [LimiterRegistry, Routes], (limiters) => limiters),
  factory(CircuitBreakers, [BreakerRegistry, MethodBinder], (breakers) => breakers),
  factory(LimitEvents, [Runtime], (runtime) => runtime.events),
  factory(CurrentRequest, [Runtime], (runtime) => new CurrentRequest(runtime.requests)),
  factory(Propagation, [Runtime, Configuration, HttpAdapterHost], (...parts) => new Propagation(...parts)),
  { provide: RUNTIME, useExisting: Runtime },
  { provide: ROUTES, useExisting: Routes },
  { provide: HANDLER_BREAKERS, useExisting: HandlerBreakers },
  LimitHealth,
  Throttle,
  ...SHEDDING_PROVIDERS,
  CircuitBreakerInterceptor,
  Surveyor,
  Lifecycle,
  ShutdownOrder,
  SERVER_HOOKS,
];
