import type { LimitOptions, StorageErrorPolicy } from '../config/limit-options.js';
import type { LimitSettings } from '../config/limit-schema.js';
import { notDeclared } from '../config/problems.js';
import { show } from '../log.js';
import type { Runtime } from '../runtime.js';
import type { ChangeInForce } from '../storage/live-changes.js';
import { Admission } from './admission.js';
import { canonicalAddress } from './client-address.js';
import { LimitCounters } from './counters.js';
import { Limit, type LimitContext } from './limit.js';
import { Limiter } from './limiter.js';
import { Pacer } from './pacer.js';
import { RateLimiters } from './rate-limiter.js';
import { TopKeys } from './top-keys/top-keys.js';

/** All that health, metrics and the dashboard know of a limit. */
export interface LimitSnapshot {
  readonly name: string;
  /** Absent where a selector makes the limit up for each request. */
  readonly settings: LimitSettings | undefined;
  /** The settings before any override. */
  readonly declared: LimitSettings | undefined;
  /** The burst, the window's count or the number of slots. */
  readonly limit: number | undefined;
  readonly override: ChangeInForce | undefined;
  /** Whether its callers get a 503 during an outage. */
  readonly needsStorage: boolean;
  /** Since start-up. */
  readonly decisions: Record<'allowed' | 'delayed' | 'refused' | 'dry_run_refused', number>;
  /** Since start-up. Absent without a `lookup`. */
  readonly lookupFailures: number | undefined;
  /** Held by this process. Absent without `maxConcurrent`. */
  readonly slotsInUse: number | undefined;
}

/** Every limit of one app, by name. */
export class LimiterRegistry extends RateLimiters implements LimitContext {
  readonly admission: Admission;
  readonly limiters = new Map<string, Limiter>();
  readonly handlers = new Set<string>();
  /** By name. Limits that a selector makes up for a request have counters here, but no limiter. */
  private readonly counters = new Map<string, LimitCounters>();

  constructor(
    readonly runtime: Runtime,
    readonly defaultPolicy: StorageErrorPolicy,
    declared: Record<string, LimitOptions | undefined> = {},
    private readonly ipv6Subnet = 64,
  ) {
    super();
    this.admission = new Admission(runtime);
    for (const [name, options] of Object.entries(declared)) if (options) this.add(name, options);
  }

  get(name: string): Limiter {
    const limiter = this.limiters.get(name);
    if (!limiter)
      throw new Error(`Unknown limit ${show(name)}: ${notDeclared('limit', this.limiters.keys())}`);
    return limiter;
  }

  list(): Limiter[] {
    return [...this.limiters.values()];
  }

  keyOfAddress(text: string): string {
    const key = typeof text === 'string' ? canonicalAddress(text, this.ipv6Subnet) : undefined;
    if (!key) throw new TypeError(`keyOfAddress() takes an IPv4 or IPv6 address, but got ${show(text)}`);
    return key;
  }

  overrideChanged(): void {
    this.admission.slots.promptAll();
  }

  pacer(names: readonly string[]): Pacer {
    return new Pacer(
      this.admission,
      names.map((name) => this.get(name).limit),
    );
  }

  snapshots(): LimitSnapshot[] {
    return [...this.counters].map(([name, counters]) => {
      const { limit, liveOverride } = this.limiters.get(name) ?? {};
      const { features } = counters;
      return {
        name,
        settings: limit?.settings,
        declared: limit?.declared.settings,
        limit: limit?.plan.rule.limit,
        override: liveOverride?.current,
        needsStorage: limit ? limit.plan.rule.onStorageError === 'deny' : features.denial,
        decisions: { ...counters.decisions },
        lookupFailures: features.lookup ? counters.lookupFailures : undefined,
        slotsInUse: features.slots ? counters.slotsInUse : undefined,
      };
    });
  }

  add(name: string, options: LimitOptions): Limit {
    const limit = this.makeUp(name, options);
    if (limit.settings.trackKeys) limit.counters.topKeys = new TopKeys(this.runtime, name);
    this.limiters.set(name, new Limiter(limit, this.admission, this.runtime));
    return limit;
  }

  /** A limit that is counted under `name`, but cannot be looked up or overridden. */
  makeUp(name: string, options: LimitOptions): Limit {
    const counters = this.counters.get(name) ?? new LimitCounters(name, this.runtime);
    const limit = new Limit(name, options, this, counters);
    this.counters.set(name, counters);
    const [{ features }, { settings, rule }] = [counters, limit.declared];
    features.slots ||= settings.maxConcurrent !== undefined;
    features.lookup ||= settings.lookup !== undefined;
    features.denial ||= rule.onStorageError === 'deny';
    if (rule.algorithm.isBilled) this.runtime.session.mustRetain(name);
    return limit;
  }
}
