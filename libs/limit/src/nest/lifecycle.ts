import { Injectable, type OnModuleInit } from '@nestjs/common';
import { ApplicationConfig, HttpAdapterHost, ModulesContainer } from '@nestjs/core';
import { BreakerRegistry } from '../breakers/breaker-registry.js';
import { Configuration } from '../config/environments.js';
import { log, show } from '../log.js';
import { Runtime } from '../runtime.js';
import { classesOf } from './discovery.js';
import type { Reach } from './guard/coverage.js';
import { scopesOf } from './guard/guard-scope.js';
import { Routes } from './guard/routes.js';
import { adapterTrustOf } from './internals/adapters.js';
import { fieldResolverEnhancersOf, globalEnhancersOf, globalsReachGateways } from './internals/container.js';
import { adoptInstances } from './internals/factory-providers.js';
import { HandlerBreakers, interceptorScopesOf } from './methods/handler-breakers.js';
import { MethodBinder } from './methods/method-binder.js';
import { StartUpCheck } from './start-up/start-up-check.js';

/** Starts the library with its app. `shutdown.ts` stops it. */
@Injectable()
export class Lifecycle implements OnModuleInit {
  constructor(
    private readonly configuration: Configuration,
    private readonly runtime: Runtime,
    private readonly breakers: BreakerRegistry,
    private readonly routes: Routes,
    private readonly check: StartUpCheck,
    private readonly binder: MethodBinder,
    private readonly handlerBreakers: HandlerBreakers,
    private readonly modules: ModulesContainer,
    private readonly app: ApplicationConfig,
    private readonly adapterHost: HttpAdapterHost,
  ) {}

  async onModuleInit(): Promise<void> {
    const { runtime, modules, app } = this;
    const classes = classesOf(modules);
    adoptInstances(modules, this.binder);
    const interceptors = globalEnhancersOf(app, 'interceptors');
    this.handlerBreakers.declare(classes, interceptorScopesOf(interceptors));
    this.breakers.declareTheRest();

    const state = runtime.enabled ? `${runtime.session.storage.kind} storage` : 'disabled';
    log.log(`Environment ${show(this.configuration.environment)}, ${state}`);
    const reach = this.reach();
    this.routes.survey(classes, reach);
    this.check.run(classes, reach);
    await runtime.session.start();
  }

  private reach(): Reach {
    const { app } = this;
    const onFields = fieldResolverEnhancersOf(this.modules);
    return {
      globalScopes: scopesOf(globalEnhancersOf(app, 'guards')),
      hasGlobalInterceptors: globalEnhancersOf(app, 'interceptors').length > 0,
      guardsFields: onFields.includes('guards'),
      interceptsFields: onFields.includes('interceptors'),
      globalsReachGateways: globalsReachGateways(app),
      isHybrid: Boolean(this.adapterHost.httpAdapter),
      adapterTrust: adapterTrustOf(this.adapterHost),
    };
  }
}
