import { Injectable, type Type } from '@nestjs/common';
import { ApplicationConfig, HttpAdapterHost, ModulesContainer } from '@nestjs/core';
import cluster from 'node:cluster';
import { Configuration } from '../../config/environments.js';
import { asLiteral } from '../../config/literal.js';
import type { EnvironmentOptions } from '../../config/module-options.js';
import type { Limit } from '../../limits/limit.js';
import { LimiterRegistry } from '../../limits/limiter-registry.js';
import { show } from '../../log.js';
import { Runtime } from '../../runtime.js';
import { connectionLimitsOn } from '../connections/connection-limit.decorator.js';
import { kindOf, methodsOf } from '../discovery.js';
import { handlersOf, type Reach } from '../guard/coverage.js';
import { Routes } from '../guard/routes.js';
import { globalGuardsOf } from '../internals/container.js';
import { specsIn } from '../methods/method-spec.js';
import { Covers, guardsOn } from './covers.js';
import { type Finding, possible, report } from './findings.js';
import { guardGaps, type Survey } from './guard-gaps.js';
import { idleInterceptors, lostFallbacks, unreachedInterceptors } from './method-gaps.js';
import { sharedAddresses } from './proxies.js';
import { Serving } from './serving.js';

const SHARE_IT = 'Give LimitModule a shared storage, such as storage: new RedisStorage(url, { namespace })';

const hasDefault = ({ limits = {} }: EnvironmentOptions): boolean =>
  Object.entries(asLiteral(limits)).some(([name, limit]) => limit && (name === 'default' || limit.always));

/** Stops an app that is certain to be less protected than it looks, and warns where it may be. */
@Injectable()
export class StartUpCheck {
  private readonly serving: Serving;

  constructor(
    private readonly configuration: Configuration,
    private readonly runtime: Runtime,
    private readonly routes: Routes,
    private readonly registry: LimiterRegistry,
    private readonly modules: ModulesContainer,
    private readonly app: ApplicationConfig,
    adapterHost: HttpAdapterHost,
  ) {
    this.serving = new Serving(modules, adapterHost);
  }

  run(classes: readonly Type[], reach: Reach): void {
    // Fallbacks work in a disabled app too.
    const hangs = classes.filter((type) => this.serving.of(type, 'route') === 'yes').flatMap(lostFallbacks);
    if (!this.runtime.enabled) return report(hangs);
    const covers = new Covers(this.modules);
    const survey = this.survey(classes, covers, reach);
    const limits = this.registry.list().map(({ limit }) => limit);
    report([
      ...guardGaps(survey),
      ...this.unusedDefault(classes, covers, survey),
      ...classes.flatMap(idleInterceptors),
      ...unreachedInterceptors(survey),
      ...hangs,
      ...sharedAddresses(survey, this.selectable(classes, limits), this.configuration),
      ...this.forgetfulStorage(limits),
    ]);
  }

  private survey(classes: readonly Type[], covers: Covers, reach: Reach): Survey {
    const globals = globalGuardsOf(this.app);
    const sites = classes.flatMap((type) =>
      handlersOf(type).map((handler) => {
        const kind = kindOf(handler);
        const served = kind ? this.serving.of(type, kind) : 'maybe';
        return {
          type,
          handler,
          served,
          route: this.routes.get(type, handler),
          covers: covers.on(type, handler),
          mayHideCover: [...globals, ...guardsOn(type, handler)].some((guard) => covers.mayHideOne(guard)),
        };
      }),
    );
    const entrances = classes
      .filter((type) => this.serving.of(type, 'gateway') === 'yes')
      .flatMap((type) =>
        (connectionLimitsOn(type) ?? []).map((name) => ({
          limit: this.registry.get(name).limit,
          place: type.name,
        })),
      );
    const mayHaveDefault = [...this.configuration.listed.values()].some(hasDefault);
    return { sites, entrances, reach, mayHaveDefault, globals: covers.of(globals) };
  }

  /** The declared limits, but for those that `@Pace` names: their `key` is of no account. */
  private selectable(classes: readonly Type[], limits: readonly Limit[]): Limit[] {
    const paced = classes.flatMap(specsIn).flatMap(({ paces }) => paces.map(({ name }) => name));
    return limits.filter(({ name }) => name in this.configuration.settings.limits && !paced.includes(name));
  }

  private unusedDefault(classes: readonly Type[], covers: Covers, { globals }: Survey): Finding[] {
    const isGuarded = (type: Type): boolean =>
      connectionLimitsOn(type)?.includes('default') ||
      methodsOf(type).some((method) => covers.on(type, method).length > 0);
    if (!this.configuration.settings.limits.default || globals.length > 0 || classes.some(isGuarded))
      return [];
    return [
      possible(
        "No Throttle applies the limit 'default', so it limits no request. Unless it is meant for RateLimiters, " +
          'add the provider { provide: APP_GUARD, useClass: Throttle }, or @UseGuards(Throttle)',
      ),
    ];
  }

  private forgetfulStorage(limits: readonly Limit[]): Finding[] {
    if (this.runtime.session.storage.kind !== 'memory') return [];
    const findings: Finding[] = [];
    // PM2 sets these two in each of its workers, forked ones included.
    const { pm_id, NODE_APP_INSTANCE } = process.env;
    if (limits.length > 0 && (cluster.isWorker || pm_id || NODE_APP_INSTANCE)) {
      const cause = 'This is a node:cluster or PM2 worker on memory storage';
      findings.push(possible(`${cause}, so each limit is multiplied by the number of workers. ${SHARE_IT}`));
    }
    const quotas = limits.filter(({ settings }) => settings.algorithm === 'calendar-window');
    if (quotas.length > 0 && !this.configuration.isLocal) {
      const names = quotas.map(({ name }) => show(name)).join(', ');
      findings.push(
        possible(
          `Each restart erases the calendar window of ${names}, as it is on memory storage. ${SHARE_IT}`,
        ),
      );
    }
    return findings;
  }
}
