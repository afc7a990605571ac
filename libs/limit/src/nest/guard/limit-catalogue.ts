import type { LimitOptions } from '../../config/limit-options.js';
import type { Reader } from '../../config/limit-schema.js';
import { isUnset } from '../../config/literal.js';
import type { Limit } from '../../limits/limit.js';
import type { LimiterRegistry } from '../../limits/limiter-registry.js';
import { show } from '../../log.js';
import { after, type MaybePromise } from '../../maybe-async.js';
import { Names } from '../discovery.js';
import type { Wish } from './rate-limit.decorator.js';

/** A limit, or the way to find one for a request. */
export type Choice = Limit | ((...args: Parameters<Reader>) => MaybePromise<Limit | undefined>);

/** Turns the arguments of `@RateLimit` into limits of one app. */
export class LimitCatalogue {
  readonly fallback: Limit | undefined;
  /** The limits with `always`. */
  readonly always: readonly Limit[];
  private readonly names: Names;
  private readonly choices = new Map<Wish, Choice>();

  constructor(private readonly registry: LimiterRegistry) {
    this.fallback = registry.limiters.get('default')?.limit;
    this.always = registry.list().flatMap(({ limit }) => (limit.settings.always ? limit : []));
    this.names = new Names(registry.limiters.keys());
  }

  named(name: string): Limit {
    return this.registry.get(name).limit;
  }

  choiceFor(wish: Wish): Choice {
    let choice = this.choices.get(wish);
    if (!choice) this.choices.set(wish, (choice = this.create(wish)));
    return choice;
  }

  private create({ limit, label }: Wish): Choice {
    if (typeof limit === 'string') return this.named(limit);
    const name = this.names.claim(label);
    return typeof limit === 'function'
      ? this.selector(name, limit as Reader)
      : this.registry.add(name, limit!);
  }

  private selector(name: string, select: Reader): Choice {
    // A selector that keeps its limits in a table has each one checked only once.
    const madeUp = new WeakMap<LimitOptions, Limit>();
    const resolve = (selected: unknown): Limit | undefined => {
      if (selected === null || isUnset(selected)) return this.fallback ?? this.warnOfNoDefault(name);
      if (typeof selected === 'string') return this.named(selected);
      const options = selected as LimitOptions;
      if (!madeUp.has(options)) madeUp.set(options, this.registry.makeUp(name, options));
      return madeUp.get(options);
    };
    return (request, context, client) => after(select(request, context, client), resolve);
  }

  private warnOfNoDefault(name: string): undefined {
    if (this.always.length > 0) return;
    this.registry.runtime.warnings.once(
      `The selector on ${show(name)} chose no limit, and none is named 'default': such requests are not limited`,
    );
  }
}
