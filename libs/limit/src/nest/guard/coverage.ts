import type { Type } from '@nestjs/common';
import type { ProxyTrust } from '../../config/module-schema.js';
import { type Handler, kindOf, methodsOf } from '../discovery.js';
import { wishesOn } from './rate-limit.decorator.js';

/** The limits that a guard applies: those named in `Throttle.for`, or whatever the route asks for. */
export interface GuardScope {
  readonly only?: readonly string[];
}

export const GUARD_SCOPE = Symbol('Throttle');

/** The scopes of those among the classes that are a `Throttle`. */
export const scopesOf = (types: readonly Type[]): GuardScope[] =>
  types.flatMap((type) => Reflect.getMetadata(GUARD_SCOPE, type) ?? []);

/** Which guards Nest runs where, in this app and this version of Nest. */
export interface Reach {
  readonly globalScopes: readonly GuardScope[];
  runsOnFields(type: Type, enhancer: 'guards' | 'interceptors'): boolean;
  readonly globalsReachGateways: boolean;
  /** An HTTP app, whose microservices may each have a configuration of their own. */
  readonly isHybrid: boolean;
  readonly adapterTrust: ProxyTrust | undefined;
  /** A deployed app that says neither by `trustProxy` nor by its adapter what stands before it. */
  readonly areProxiesUnknown: boolean;
}

/** The methods of a class that somebody may expect to be limited. */
export function handlersOf(type: Type): Handler[] {
  const methods = methodsOf(type);
  const handlers = methods.filter((method) => kindOf(method) || wishesOn(method).length > 0);
  return handlers.length === 0 && wishesOn(type).length > 0 ? methods : handlers;
}

/** Whether the global guards are sure to run before a handler. */
export function globalsReach(handler: Handler, reach: Reach): boolean {
  const kind = kindOf(handler);
  if (kind === 'gateway') return reach.globalsReachGateways;
  return kind === 'microservice' ? !reach.isHybrid : kind !== undefined;
}
