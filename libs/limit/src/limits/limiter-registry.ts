import type { LimitOptions, StorageErrorPolicy } from '../config/limit-options.js';
import { notDeclared } from '../config/problems.js';
import { show } from '../log.js';
import type { Runtime } from '../runtime.js';
import { Tally } from './entry.js';
import { Ledger } from './ledger.js';
import { Limit } from './limit.js';
import type { LimitSnapshot } from './limit-snapshot.js';
import { Limiter } from './limiter.js';
import { Pacer } from './pacer.js';
import { RateLimiters } from './rate-limiter.js';

/** Every limit of one app, by name. */
export class LimiterRegistry extends RateLimiters {
  readonly ledger: Ledger;
  readonly limiters = new Map<string, Limiter>();
  /** By name. Limits that a selector makes up for a request have a tally here, but no limiter. */
  readonly tallies = new Map<string, Tally>();

  constructor(
    private readonly runtime: Runtime,
    private readonly defaultPolicy: StorageErrorPolicy,
    declared: Record<string, LimitOptions | undefined> = {},
  ) {
    super();
    this.ledger = new Ledger(runtime);
    for (const [name, options] of Object.entries(declared)) if (options) this.add(name, options);
  }

  get(name: string): Limiter {
    const limiter = this.limiters.get(name);
    if (!limiter)
      throw new Error(`Unknown limit ${show(name)}: ${notDeclared('limit', this.limiters.keys())}`);
    return limiter;
  }

  pacer(names: readonly string[]): Pacer {
    return new Pacer(
      this.ledger,
      names.map((name) => this.get(name).limit),
    );
  }

  snapshots(): LimitSnapshot[] {
    return [...this.tallies].map(([name, { allowed, delayed, refused, dryRunRefused }]) => {
      const { limit, liveOverride } = this.limiters.get(name) ?? {};
      return {
        name,
        settings: limit?.settings,
        limit: limit?.rule.limit,
        override: liveOverride?.current,
        needsStorage: limit?.onStorageError === 'deny' && !limit.rule.dryRun,
        decisions: { allowed, delayed, refused, dry_run_refused: dryRunRefused },
      };
    });
  }

  add(name: string, options: LimitOptions): Limit {
    const limit = this.makeUp(name, options);
    this.limiters.set(name, new Limiter(limit, this.ledger, this.runtime));
    return limit;
  }

  /** A limit that is counted under `name`, but cannot be looked up or overridden. */
  makeUp(name: string, options: LimitOptions): Limit {
    const tally = this.tallies.get(name) ?? new Tally();
    const limit = new Limit(name, options, this.defaultPolicy, tally);
    this.tallies.set(name, tally);
    return limit;
  }
}
