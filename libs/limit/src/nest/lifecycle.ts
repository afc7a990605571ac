import { Injectable, type OnModuleInit } from '@nestjs/common';
import { ApplicationConfig, ModulesContainer } from '@nestjs/core';
import { BreakerRegistry } from '../breakers/breaker-registry.js';
import { log, show } from '../log.js';
import { Runtime } from '../runtime.js';
import { classesOf } from './discovery.js';
import { globalEnhancersOf } from './internals/container.js';
import { adoptInstances, providedClassesOf } from './internals/factory-providers.js';
import { HandlerBreakers, interceptorScopesOf } from './methods/handler-breakers.js';
import { MethodBinder } from './methods/method-binder.js';
import { blindTrust, forgottenQuotas, multipliedLimits, sharedAddress } from './start-up/deployment.js';
import { guardGap, idleGlobalGuard, unappliedLimits } from './start-up/guard-gaps.js';
import {
  idleDeadlines,
  idleInterceptors,
  interceptorOnField,
  lostFallbacks,
} from './start-up/method-gaps.js';
import { type Survey, Surveyor } from './start-up/survey.js';

/** Starts the library with its app. `shutdown.ts` stops it. */
@Injectable()
export class Lifecycle implements OnModuleInit {
  constructor(
    private readonly runtime: Runtime,
    private readonly breakers: BreakerRegistry,
    private readonly surveyor: Surveyor,
    private readonly binder: MethodBinder,
    private readonly handlerBreakers: HandlerBreakers,
    private readonly modules: ModulesContainer,
    private readonly app: ApplicationConfig,
  ) {}

  async onModuleInit(): Promise<void> {
    const { runtime, modules, app } = this;
    const classes = classesOf(modules);
    adoptInstances(modules, this.binder);
    const interceptors = globalEnhancersOf(app, 'interceptors');
    this.handlerBreakers.declare(classes, interceptorScopesOf(interceptors));
    this.breakers.declareTheRest();

    const survey = this.surveyor.survey([...new Set([...classes, ...providedClassesOf(modules)])]);
    const state = runtime.enabled ? `${runtime.session.storage.kind} storage` : 'disabled';
    log.log(`Environment ${show(survey.configuration.environment)}, ${state}`);
    this.check(survey);
    await runtime.session.start();
  }

  /** Stops an app that is certain to be less protected than it looks, and warns where it may be. */
  private check(survey: Survey): void {
    const { classes, sites } = survey;
    // These work in a disabled app too.
    const findings = [
      ...classes.filter((type) => survey.served(type, 'route') === 'yes').flatMap(lostFallbacks),
      ...classes.flatMap(idleDeadlines),
      blindTrust(survey),
    ];
    if (this.runtime.enabled) {
      findings.push(
        ...sites.map((site) => guardGap(site, survey)),
        idleGlobalGuard(survey),
        ...unappliedLimits(survey),
        ...classes.flatMap(idleInterceptors),
        ...sites.map((site) => interceptorOnField(site, survey)),
        sharedAddress(survey),
      );
      if (this.runtime.session.storage.kind === 'memory')
        findings.push(multipliedLimits(survey), forgottenQuotas(survey));
    }
    for (const finding of findings) if (finding && !finding.isCertain) log.warn(finding.text);
    const faults = findings.flatMap((finding) => (finding?.isCertain ? finding.text : []));
    if (faults.length > 0)
      throw new Error(['nestjs-limit cannot protect this app:', ...faults].join('\n  - '));
  }
}
