import { Injectable, type Type } from '@nestjs/common';
import { ApplicationConfig, HttpAdapterHost, ModulesContainer } from '@nestjs/core';
import { Configuration } from '../../config/environments.js';
import type { Limit } from '../../limits/limit.js';
import { LimiterRegistry } from '../../limits/limiter-registry.js';
import { isAssumedCovered } from '../decorating.js';
import { type Handler, type HandlerKind, kindOf } from '../discovery.js';
import { handlersOf, type Reach, scopesOf } from '../guard/coverage.js';
import type { Route } from '../guard/route.js';
import { Routes } from '../guard/routes.js';
import { adapterTrustOf } from '../internals/adapters.js';
import * as container from '../internals/container.js';
import { type Cover, Covers } from './covers.js';

/** Whether clients can reach a handler. A worker or a test may load a module, and serve none of its handlers. */
type Served = 'yes' | 'maybe' | 'no';

/** A method that somebody may expect to be limited. */
export interface Site {
  readonly type: Type;
  readonly handler: Handler;
  readonly kind: HandlerKind | undefined;
  readonly route: Route;
  readonly served: Served;
  /** Those on the handler and its class. */
  readonly covers: readonly Cover[];
  /** Whether it or its class has `@AssumeCovered()`. */
  readonly isAssumed: boolean;
}

/** All that start-up can see of an app. */
export interface Survey {
  readonly configuration: Configuration;
  readonly classes: readonly Type[];
  readonly sites: readonly Site[];
  readonly limits: readonly Limit[];
  readonly covers: Covers;
  readonly reach: Reach;
  served(type: Type, kind: HandlerKind): Served;
}

/** Something that the app leaves unprotected, and the remedy. */
export interface Finding {
  readonly text: string;
  /** What is certain stops start-up. The rest is a warning. */
  readonly isCertain?: boolean;
}

/** Walks over an app once Nest has made it, and `main.ts` has set its global guards and its adapter. */
@Injectable()
export class Surveyor {
  private hasMicroservice = false;
  /** One that is connected with `deferInitialization` may be given global guards of its own. */
  private hasDeferred = false;

  constructor(
    private readonly configuration: Configuration,
    private readonly routes: Routes,
    private readonly registry: LimiterRegistry,
    private readonly modules: ModulesContainer,
    private readonly app: ApplicationConfig,
    private readonly adapterHost: HttpAdapterHost,
  ) {
    container.onRpcServer(modules, (server) => {
      this.hasMicroservice = true;
      queueMicrotask(() => (this.hasDeferred ||= !Object(server).getHandlers?.().size));
    });
  }

  survey(classes: readonly Type[]): Survey {
    const { configuration, served } = this;
    const reach = this.reach();
    this.routes.survey(classes, reach);
    const covers = new Covers(this.modules, container.globalGuardsOf(this.app));
    const sites = classes.flatMap((type) => handlersOf(type).map((each) => this.site(type, each, covers)));
    const limits = this.registry.list().map(({ limit }) => limit);
    return { configuration, classes, sites, limits, covers, reach, served };
  }

  private site(type: Type, handler: Handler, covers: Covers): Site {
    const kind = kindOf(handler);
    return {
      type,
      handler,
      kind,
      route: this.routes.get(type, handler),
      served: kind ? this.served(type, kind) : 'maybe',
      covers: covers.on(type, handler),
      isAssumed: isAssumedCovered(type, handler),
    };
  }

  private reach(): Reach {
    const { app } = this;
    const { isLocal, settings } = this.configuration;
    const adapterTrust = adapterTrustOf(this.adapterHost);
    return {
      globalScopes: scopesOf(container.globalEnhancersOf(app, 'guards')),
      runsOnFields: (type, enhancer) => container.runsOnFields(this.modules, type, enhancer),
      globalsReachGateways: container.globalsReachGateways(app),
      isHybrid: Boolean(this.adapterHost.httpAdapter),
      adapterTrust,
      areProxiesUnknown: !isLocal && settings.trustProxy === undefined && !adapterTrust,
    };
  }

  private readonly served = (type: Type, kind: HandlerKind): Served => {
    const { modules, hasMicroservice } = this;
    const isHttp = Boolean(this.adapterHost.httpAdapter);
    const unseen = container.tellsOfRpcServers(modules) ? 'no' : 'maybe';
    if (kind === 'gateway') return isHttp || hasMicroservice ? 'yes' : unseen;
    if (kind === 'resolver' || kind === 'field')
      return isHttp && container.hasGraphql(modules) ? 'yes' : 'no';
    if (!container.controllersOf(modules).includes(type)) return 'no';
    if (kind === 'route') return isHttp ? 'yes' : 'no';
    if (hasMicroservice) return isHttp && this.hasDeferred ? 'maybe' : 'yes';
    // An HTTP app can connect one after it has started.
    return isHttp ? 'maybe' : unseen;
  };
}
