import { Inject, Injectable, type OnModuleInit, type Type } from '@nestjs/common';
import { ApplicationConfig, HttpAdapterHost, ModulesContainer } from '@nestjs/core';
import { BreakerRegistry } from '../breakers/breaker-registry.js';
import type { Configuration } from '../config/environments.js';
import { log, show } from '../log.js';
import { Runtime } from '../runtime.js';
import { classesOf, typesOf } from './discovery.js';
import { handlersOf, idleGuardWarning, type Reach } from './guard/coverage.js';
import { scopesOf } from './guard/guard-scope.js';
import { Routes } from './guard/routes.js';
import { adoptInstances } from './methods/factory-providers.js';
import { HandlerBreakers, interceptorScopesOf } from './methods/handler-breakers.js';
import { MethodBinder } from './methods/method-binder.js';
import { CONFIGURATION } from './tokens.js';
import { watchChannels } from './transports/rabbitmq-channel.js';

/** Starts the library with its app. `shutdown.ts` stops it. */
@Injectable()
export class Lifecycle implements OnModuleInit {
  constructor(
    @Inject(CONFIGURATION) private readonly configuration: Configuration,
    private readonly runtime: Runtime,
    private readonly breakers: BreakerRegistry,
    private readonly routes: Routes,
    private readonly binder: MethodBinder,
    private readonly handlerBreakers: HandlerBreakers,
    private readonly modules: ModulesContainer,
    private readonly app: ApplicationConfig,
    private readonly adapterHost: HttpAdapterHost,
  ) {
    // Not in a hook, as a hybrid app's microservices may be started before any. Older versions have no such registry.
    modules.getRpcTargetRegistry?.<object>().subscribe(watchChannels);
  }

  async onModuleInit(): Promise<void> {
    const { runtime, modules, app } = this;
    const classes = classesOf(modules);
    adoptInstances(modules, this.binder);
    const interceptors = globals(app.getGlobalInterceptors(), app.getGlobalRequestInterceptors());
    this.handlerBreakers.declare(classes, interceptorScopesOf(interceptors));
    this.breakers.declareTheRest();

    const state = runtime.enabled ? `${runtime.session.storage.kind} storage` : 'disabled';
    log.log(`Environment ${show(this.configuration.environment)}, ${state}`);
    if (runtime.enabled) this.checkCoverage(classes);
    await runtime.session.start();
  }

  private checkCoverage(classes: readonly Type[]): void {
    const reach = this.reach();
    this.routes.survey(classes, reach);
    const routes = classes.flatMap((type) =>
      handlersOf(type).map((handler) => this.routes.get(type, handler)),
    );
    const warning = idleGuardWarning(routes, reach);
    if (warning) log.warn(warning);
  }

  private reach(): Reach {
    const { app } = this;
    const graphqlOptions = [...this.modules.values()].map(
      ({ providers }) =>
        providers.get('GqlModuleOptions')?.instance as { fieldResolverEnhancers?: string[] } | undefined,
    );
    return {
      globalScopes: scopesOf(globals(app.getGlobalGuards(), app.getGlobalRequestGuards())),
      guardsFields: graphqlOptions.some((options) => options?.fieldResolverEnhancers?.includes('guards')),
      interceptsFields: graphqlOptions.some((options) =>
        options?.fieldResolverEnhancers?.includes('interceptors'),
      ),
      // Both came with Nest 12, which has no other way to tell its version.
      globalsReachGateways: 'getGlobalPreRequestHooks' in app,
      isHybrid: Boolean(this.adapterHost.httpAdapter),
    };
  }
}

const globals = (singletons: readonly object[], scoped: readonly { metatype: object | null }[]): Type[] =>
  typesOf([...singletons, ...scoped.flatMap(({ metatype }) => metatype ?? [])]);
