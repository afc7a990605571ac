// Ways into a request's path that Nest's public API lacks.
import type { ArgumentsHost, CanActivate, NestInterceptor } from '@nestjs/common';
import type { ApplicationConfig, ModulesContainer } from '@nestjs/core';
import { ExecutionContextHost } from '@nestjs/core/helpers/execution-context-host.js';
import { InterceptorsConsumer } from '@nestjs/core/interceptors/interceptors-consumer.js';
import { setImmediate } from 'node:timers/promises';
import { isObservable, lastValueFrom, takeUntil } from 'rxjs';
import { isSse } from './metadata.js';
import { wrap } from './missing.js';

/** Nest hands out its own list. */
export const bindGlobalGuardFirst = (app: ApplicationConfig, guard: CanActivate): void =>
  void app.getGlobalGuards().unshift(guard);

/** Gives an app its instance of an enhancer whose class is bound after Nest's scan. */
export function provideEnhancer(modules: ModulesContainer, enhancer: CanActivate | NestInterceptor): void {
  const provider = { provide: enhancer.constructor, useValue: enhancer };
  const kind = 'canActivate' in enhancer ? 'guard' : 'interceptor';
  for (const module of modules.values())
    if (!module.injectables.has(provider.provide)) module.addInjectable(provider, kind);
}

/**
 * Wraps all that follows the guards, for every handler of every app in the process. An interceptor could do the same,
 * but the first one makes Nest turn each answer into an Observable, which costs a plain request a sixth of its speed.
 */
export function aroundHandlers(
  hook: (host: ArgumentsHost, call: () => Promise<unknown>) => Promise<unknown>,
): void {
  wrap(InterceptorsConsumer, 'intercept', 'a deadline may not reach a handler', (_, given, call) => {
    const [, args, , , , type] = given as Parameters<InterceptorsConsumer['intercept']>;
    const host = new ExecutionContextHost(args);
    host.setType(type!);
    return hook(host, call);
  });
}

/**
 * Newer versions send a stream's headers without awaiting its interceptors. Where this one is the only one, it is
 * called in the handler's place, which they do await.
 */
export function awaitOnStreams(interceptor: NestInterceptor): void {
  wrap(InterceptorsConsumer, 'intercept', "an @Sse() handler's error may get a 200", (self, given, call) => {
    const [interceptors, args, instance, handler, next, type] = given as Parameters<
      InterceptorsConsumer['intercept']
    >;
    if (interceptors?.length !== 1 || interceptors[0] !== interceptor || !isSse(handler)) return call();
    const consumer = self as InterceptorsConsumer;
    const context = consumer.createContext(args, instance, handler);
    context.setType(type!);
    given[0] = [];
    given[4] = async () => interceptor.intercept(context, { handle: () => consumer.transformDeferred(next) });
    return call();
  });
}

/**
 * Interceptors lead to a handler only once they are subscribed to, which Nest omits if a gateway's socket has closed
 * while the guards waited. This subscribes for one turn, as if the socket had closed just after.
 */
export function runLastMessages(hasDisconnected: (args: unknown[]) => boolean): void {
  wrap(InterceptorsConsumer, 'intercept', "a socket's last message may be lost", (_, given, call) => {
    const [interceptors, args, , , , type] = given as Parameters<InterceptorsConsumer['intercept']>;
    if (type !== 'ws' || interceptors.length === 0 || !hasDisconnected(args)) return call();
    return call().then((answers) =>
      isObservable(answers)
        ? lastValueFrom(answers.pipe(takeUntil(setImmediate())), { defaultValue: undefined })
        : answers,
    );
  });
}
