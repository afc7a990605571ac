import { type ExecutionContext, SetMetadata } from '@nestjs/common';
import type { LimitRequest } from '../../config/limit-options.js';
import { choiceOf, quoted } from '../../config/values.js';
import { show } from '../../log.js';
import { PRIORITIES, type PriorityLevel } from '../../context/request-context.js';

/** Gives a request's priority, or `undefined` for `'normal'`. It runs before every guard, and cannot be async. */
export type PrioritySelector =
  ((request: LimitRequest, context: ExecutionContext) => PriorityLevel | undefined) | CallableFunction;

/** @internal */
export const PRIORITY = Symbol('@Priority');
/** @internal */
export const LOAD_GROUP = Symbol('@LoadGroup');
/** @internal */
export const SKIP = Symbol('@SkipLoadShedding');

/** @internal A handler's own decorator wins over its class's. */
export const nearest = <T>(key: symbol, type: object, handler: object): T | undefined =>
  Reflect.getMetadata(key, handler) ?? Reflect.getMetadata(key, type);

/** Sets which requests of a handler or a class are refused first under overload. The default is `'normal'`. */
export function Priority(priority: PriorityLevel | PrioritySelector): ClassDecorator & MethodDecorator {
  const checked = typeof priority === 'function' ? priority : choiceOf(PRIORITIES, priority);
  if (!checked) {
    throw new TypeError(
      `@Priority takes one of ${quoted(PRIORITIES)}, or a function that gives one, not ${show(priority)}`,
    );
  }
  return SetMetadata(PRIORITY, checked);
}

/** Groups the handlers that share a dependency, so that they hold back no others when it is slow. */
export function LoadGroup(name: string): ClassDecorator & MethodDecorator {
  if (typeof name !== 'string' || name.trim() === '') {
    throw new TypeError(`@LoadGroup takes a name, such as 'search', not ${show(name)}`);
  }
  return SetMetadata(LOAD_GROUP, name.trim());
}

/** Load shedding never holds or refuses this handler or class, as suits a health check. */
export function SkipLoadShedding(): ClassDecorator & MethodDecorator {
  return SetMetadata(SKIP, true);
}
