import type { Type } from '@nestjs/common';
import type { Configuration } from '../../config/environments.js';
import { Problems } from '../../config/problems.js';
import type { Admission } from '../../limits/admission.js';
import type { Limit } from '../../limits/limit.js';
import type { LimiterRegistry } from '../../limits/limiter-registry.js';
import type { Runtime } from '../../runtime.js';
import { type Handler, kindOf, labelOf, lineageOf, MemberCache, methodsOf, Names } from '../discovery.js';
import { runLastMessages } from '../internals/enhancers.js';
import { isGateway } from '../internals/metadata.js';
import { specsOn } from '../methods/method-spec.js';
import { hasDisconnected, watchHandshakes } from '../transports/websocket.js';
import { checkLimits } from './check-limits.js';
import { ClientKeys } from './client-keys.js';
import { globalsReach, type GuardScope, handlersOf, type Reach, scopesOf } from './coverage.js';
import { interceptHandler, wrapHandler } from './handler.interceptor.js';
import { LimitCatalogue } from './limit-catalogue.js';
import { wishesOn } from './rate-limit.decorator.js';
import { Route } from './route.js';

const hasSlots = ({ plan }: Limit): boolean => plan.rule.algorithm.isHeld === true;
/** A lookup can give a key a calendar window. */
const mayBill = ({ plan, lookups }: Limit): boolean => plan.rule.algorithm.isBilled ?? lookups !== undefined;

/** The routes of one app, and all else that its guards share. Nest makes a guard for each module. */
export class Routes {
  readonly admission: Admission;
  readonly keys: ClientKeys;
  readonly settings: Configuration['settings'];
  private readonly catalogue: LimitCatalogue;
  private readonly names = new Names();
  private readonly routes = new MemberCache((type, handler: Handler) => this.plan(type, handler));
  private readonly checked: WeakSet<Type>;

  /** `classes` have been checked. */
  constructor(
    readonly runtime: Runtime,
    private readonly configuration: Configuration,
    readonly registry: LimiterRegistry,
    classes: readonly Type[],
  ) {
    this.admission = registry.admission;
    this.keys = new ClientKeys(configuration.settings, runtime.warnings);
    this.settings = configuration.settings;
    this.catalogue = new LimitCatalogue(registry);
    this.checked = new WeakSet(classes);
    for (const type of classes) this.declare(type);
    if (runtime.enabled) this.intercept(classes);
    if (runtime.enabled && classes.some(isGateway)) runLastMessages(hasDisconnected);
  }

  get(type: Type, handler: Handler): Route {
    return this.routes.get(type, handler);
  }

  /** Takes in what is known only at start-up, such as the global guards. */
  survey(classes: readonly Type[], reach: Reach): void {
    this.keys.adapterTrust = reach.adapterTrust;
    this.keys.areProxiesUnknown = reach.areProxiesUnknown;
    for (const type of classes) {
      for (const handler of handlersOf(type)) {
        const route = this.get(type, handler);
        if (globalsReach(handler, reach)) route.leaveTo(reach.globalScopes);
      }
    }
  }

  /** Names are given out now, as the order of first requests differs between replicas. */
  private declare(type: Type): void {
    watchHandshakes(type);
    const methods = methodsOf(type);
    for (const wish of [...lineageOf(type), ...methods].flatMap(wishesOn)) this.catalogue.choiceFor(wish);
    for (const handler of methods.filter(kindOf)) this.get(type, handler);
  }

  /** Nest reads a handler's interceptors before the global guards are known, so any guard of the app counts. */
  private intercept(classes: readonly Type[]): void {
    const isAnySlots = this.registry.list().some(({ limit }) => hasSlots(limit));
    const scopes: GuardScope[] = [{}, ...scopesOf(classes)];
    const intercepted = classes.flatMap((type) =>
      handlersOf(type).flatMap((handler) => {
        const route = this.get(type, handler);
        const choices = scopes.flatMap((scope) => route.choicesFor(scope));
        route.isIntercepted = choices.some((choice) =>
          typeof choice === 'function' ? isAnySlots : hasSlots(choice),
        );
        const mayRefund =
          specsOn(type, handler).length > 0 &&
          choices.some((choice) => typeof choice === 'function' || mayBill(choice));
        return route.isIntercepted || mayRefund ? { type, handler } : [];
      }),
    );
    // A subclass goes first, as it must still find the method that it inherits.
    for (const { type, handler } of intercepted.toSorted(
      (a, b) => lineageOf(b.type).length - lineageOf(a.type).length,
    )) {
      interceptHandler(handler);
      this.routes.replace(type, handler, wrapHandler(type, handler));
    }
  }

  private plan(type: Type, handler: Handler): Route {
    if (!this.checked.has(type)) {
      const problems = new Problems();
      checkLimits(type, this.configuration.options, problems);
      problems.throwIfAny();
      this.checked.add(type);
    }
    const name = this.names.claim(labelOf(type, handler));
    this.registry.handlers.add(name);
    return new Route(name, type, handler, this.catalogue);
  }
}
