import type { LimitOptions, RequestReader } from '../../config/limit-options.js';
import { refuseNew } from '../decorating.js';

/** A declared limit's name, a limit of its own, or `undefined` for `default`. */
export type SelectedLimit = string | LimitOptions | undefined;

/** Chooses the limit for a request, and may be async. */
export type LimitSelector = RequestReader<SelectedLimit | Promise<SelectedLimit>>;

/** @internal One argument of one `@RateLimit`, and the `Class` or `Class.method` that it is written on. */
export interface Wish {
  readonly limit: unknown;
  readonly label: string;
}

const WISHES = Symbol('@RateLimit');
const SKIPS = Symbol('@SkipRateLimit');
const NOT_A_GUARD =
  '@RateLimit and @SkipRateLimit are decorators, not guards: put them beside @UseGuards(Throttle)';

/** Decorators apply from the bottom up, so each goes before those already there. */
function listing(key: symbol, itemsAt: (label: string) => unknown[]): ClassDecorator & MethodDecorator {
  return function (target: object, method?: string | symbol, descriptor?: PropertyDescriptor): void {
    refuseNew(new.target, NOT_A_GUARD);
    const holder = descriptor?.value ?? target;
    const label = method ? `${target.constructor.name}.${String(method)}` : holder.name;
    Reflect.defineMetadata(key, [...itemsAt(label), ...(Reflect.getOwnMetadata(key, holder) ?? [])], holder);
  };
}

/** The limits that `Throttle` applies to a handler or a class, all or none: by name, inline, or chosen per request. */
export function RateLimit(
  ...limits: (string | LimitOptions | LimitSelector)[]
): ClassDecorator & MethodDecorator {
  refuseNew(new.target, NOT_A_GUARD);
  const wished = limits.length > 0 ? limits : ['default'];
  return listing(WISHES, (label): Wish[] => wished.map((limit) => ({ limit, label })));
}

/** Exempts a handler or a class from the named limits or, with no name, from all. */
export function SkipRateLimit(...names: string[]): ClassDecorator & MethodDecorator {
  return listing(SKIPS, () => [names]);
}

/** @internal */
export const wishesOn = (holder: object): Wish[] => Reflect.getOwnMetadata(WISHES, holder) ?? [];

/** @internal The names in each `@SkipRateLimit`. */
export const skipsOn = (holder: object): string[][] => Reflect.getOwnMetadata(SKIPS, holder) ?? [];
