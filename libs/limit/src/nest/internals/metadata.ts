// The metadata that Nest's decorators leave. The optional packages' keys are spelled out, as they cannot be imported
// where the package is absent. `metadata.spec.ts` and the stack tests hold them against the real decorators.
import { SetMetadata } from '@nestjs/common';
import * as constants from '@nestjs/common/constants.js';
import { RouteParamtypes } from '@nestjs/common/enums/route-paramtypes.enum.js';
import { reportMissing } from './missing.js';

export type HandlerKind = 'route' | 'resolver' | 'field' | 'gateway' | 'microservice';

function keyOf(name: Extract<keyof typeof constants, `${string}_METADATA`>): unknown {
  const key: unknown = Reflect.get(constants, name);
  if (!key) reportMissing(name, 'some handlers go unprotected');
  return key;
}

const SSE = keyOf('SSE_METADATA');
const ROUTE_ARGS = keyOf('ROUTE_ARGS_METADATA');
const PASSTHROUGH = keyOf('RESPONSE_PASSTHROUGH_METADATA');
const ENHANCERS = {
  guards: keyOf('GUARDS_METADATA'),
  interceptors: keyOf('INTERCEPTORS_METADATA'),
  filters: keyOf('EXCEPTION_FILTERS_METADATA'),
};

export type EnhancerKind = keyof typeof ENHANCERS;

/** A field resolver has a resolver's mark too. */
export const HANDLER_MARKS: readonly [HandlerKind, unknown][] = [
  ['route', keyOf('METHOD_METADATA')],
  ['field', 'graphql:resolve_property'],
  ['resolver', 'graphql:resolver_type'],
  ['gateway', 'websockets:message_mapping'],
  ['microservice', 'microservices:pattern'],
];

/** `PatternHandler.EVENT` of @nestjs/microservices. */
const EVENT_HANDLER = 2;

/** The keys that say nothing of handling: the compiler's, those of injection and of enhancers, and this library's. */
const isNeutral = (key: unknown): boolean =>
  typeof key === 'symbol'
    ? /^@((Skip)?RateLimit|Priority|LoadGroup|SkipLoadShedding|Deadline)$/.test(key.description ?? '')
    : /^(design:|self:|optional:|scope:|(path|host)$|__(injectable|controller|version|guards|interceptors|pipes|exceptionFilters)__$)/.test(
        String(key),
      );

/** Whether another library has marked a method or its class, as it would to find its handlers. */
export function mayBeForeignHandler(type: { prototype: object }, method: { name: string }): boolean {
  const keys = [
    ...Reflect.getMetadataKeys(method),
    ...Reflect.getMetadataKeys(type),
    ...Reflect.getMetadataKeys(type.prototype),
    ...Reflect.getMetadataKeys(type, method.name),
    ...Reflect.getMetadataKeys(type.prototype, method.name),
  ];
  return !keys.every(isNeutral);
}

/** `@ApiExcludeController()`, without the optional package. */
export const OutOfOpenApi = (): ClassDecorator => SetMetadata('swagger/apiExcludeController', [true]);

/** Whether a method has `@Sse`. */
export const isSse = (handler: object): boolean => Reflect.hasMetadata(SSE, handler);

/** Whether a method has `@EventPattern`. */
export const isEventHandler = (handler: object): boolean =>
  Reflect.getMetadata('microservices:handler_type', handler) === EVENT_HANDLER;

/** Where a route's handler takes `@Res()`, if it does. In a resolver the same number means `@Context()`. */
export function resParameterOf(
  prototype: object,
  key: string | symbol,
): { index: number; isPassthrough: boolean } | undefined {
  const metadataOf = (name: unknown) => Reflect.getMetadata(name, prototype.constructor, key);
  const parameters = Object.entries<{ index: number }>(metadataOf(ROUTE_ARGS) ?? {});
  const found = parameters.find(([id]) => id.startsWith(`${RouteParamtypes.RESPONSE}:`));
  return found && { index: found[1].index, isPassthrough: Boolean(metadataOf(PASSTHROUGH)) };
}

/** The guards or interceptors on a class or a handler, as classes or as instances. */
export const enhancersOn = (kind: EnhancerKind, target: object): object[] =>
  Reflect.getMetadata(ENHANCERS[kind], target) ?? [];

/** Binds a guard or an interceptor ahead of the target's others, once. */
export const bindFirst = (kind: EnhancerKind, enhancer: object, target: object): void =>
  Reflect.defineMetadata(ENHANCERS[kind], [...new Set([enhancer, ...enhancersOn(kind, target)])], target);

/** Binds a guard or an interceptor behind the target's others, once. */
export function bindLast(kind: EnhancerKind, enhancer: object, target: object): void {
  const bound = enhancersOn(kind, target);
  if (!bound.includes(enhancer)) Reflect.defineMetadata(ENHANCERS[kind], [...bound, enhancer], target);
}

/** Whether a class has `@WebSocketGateway`. */
export const isGateway = (type: object): boolean => Reflect.hasMetadata('websockets:is_gateway', type);

/** Gives a gateway one more `@WebSocketServer()` property for each purpose, through which Nest hands over its server. */
export function onGatewayServer<Server>(
  type: { prototype: object },
  purpose: string,
  use: (this: object, server: Server) => void,
): void {
  const property = `nestjs-limit:${purpose}`;
  if (property in type.prototype) return;
  Object.defineProperty(type.prototype, property, { enumerable: true, set: use });
  Reflect.defineMetadata('websockets:is_socket', true, type.prototype, property);
}
