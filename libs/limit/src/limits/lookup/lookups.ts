import type { LimitSettings } from '../../config/limit-schema.js';
import { SettingsError } from '../../config/problems.js';
import { describeError, log, LoggableError, show } from '../../log.js';
import type { MaybePromise } from '../../maybe-async.js';
import { ownCopy, storedKey } from '../../storage/stored-key.js';
import type { Clock } from '../../time/clock.js';
import type { Plan, Standing } from '../plan.js';
import { LookupRunner } from './lookup-runner.js';
import { type OwnSettings, readOwnSettings, UNKNOWN } from './own-settings.js';
import { RecentMap } from './recent-map.js';

const DEFAULT_TTL_MS = 60_000;
/** A lookup that failed is not tried again for this long, or for `lookupTtl` if that is shorter. */
const RETRY_MS = 5000;
const KEYS_KEPT = 50_000;
const PLANS_KEPT = 1000;
const WARNING_GAP_MS = 60_000;

/** What is known of one key. */
interface Known {
  own: OwnSettings;
  plan: Plan;
  /** The `edition` in which `plan` was made. */
  edition: number;
  expiresAt: number;
  /** After `refresh`, it serves only as the last good answer. */
  isDropped: boolean;
}

/** Finds each key's plan with the limit's `lookup`, and remembers it. */
export class Lookups {
  private readonly byKey = new RecentMap<Known>(KEYS_KEPT);
  /** Keys with the same settings share a plan. */
  private plans = new RecentMap<Plan>(PLANS_KEPT);
  /** Counts the changes of the settings beneath the keys' own. */
  private edition = 0;
  private readonly inFlight = new Map<string, Promise<Plan>>();
  private readonly runner: LookupRunner;
  private readonly ttlMs: number;
  private warnedAt = -Infinity;

  constructor(
    private readonly name: string,
    { lookup, lookupTtl }: LimitSettings,
    private readonly clock: Clock,
    private readonly counters: { lookupFailures: number },
    /** Throws if the fields do not go with the limit's. */
    private readonly makePlan: (fields: object, standing: Standing) => Plan,
  ) {
    this.runner = new LookupRunner(lookup!, clock);
    this.ttlMs = lookupTtl ?? DEFAULT_TTL_MS;
  }

  planFor(key: string, now: number): MaybePromise<Plan> {
    const known = this.known(key);
    if (!known || known.isDropped) return this.fetch(key);
    if (now >= known.expiresAt) void this.fetch(key);
    return known.plan;
  }

  /** The key's plan, if that needs no lookup. */
  freshPlanFor(key: string, now: number): Plan | undefined {
    const known = this.known(key);
    return known && now < known.expiresAt && !known.isDropped ? known.plan : undefined;
  }

  known(key: string): Readonly<Known> | undefined {
    const known = this.byKey.get(storedKey(key));
    if (known && known.edition !== this.edition) {
      known.plan = this.planOfKept(known.own);
      known.edition = this.edition;
    }
    return known;
  }

  /** Takes the key as `storedKey` gives it. A lookup that is under way may have read the old settings, too. */
  drop(id: string): void {
    this.inFlight.delete(id);
    const known = this.byKey.get(id);
    if (known) known.isDropped = true;
  }

  /** For when word of a `refresh` may have been lost. */
  expireAll(): void {
    for (const known of this.byKey.values()) known.expiresAt = -Infinity;
  }

  /** For when an override has begun or ended. */
  replan(): void {
    this.edition++;
    this.plans = new RecentMap(PLANS_KEPT);
  }

  private fetch(key: string): MaybePromise<Plan> {
    const id = ownCopy(storedKey(key));
    const earlier = this.inFlight.get(id);
    if (earlier) return earlier;

    let found: Plan | undefined;
    let resolve!: (plan: Plan) => void;
    const flight = new Promise<Plan>((done) => (resolve = done));
    let failure: Known | undefined;
    const finish = (own: OwnSettings, plan: Plan, ttlMs: number): Known => {
      const known = {
        own,
        plan,
        edition: this.edition,
        expiresAt: this.clock.now() + ttlMs,
        isDropped: false,
      };
      const isLate = failure !== undefined && this.byKey.get(id) === failure && !failure.isDropped;
      const isLatest = this.inFlight.get(id) === flight;
      if (isLatest) this.inFlight.delete(id);
      if (isLatest || isLate) this.byKey.set(id, known);
      resolve((found = plan));
      return known;
    };
    const failed = (error: unknown): void => {
      this.report(error);
      const own = this.byKey.get(id)?.own ?? UNKNOWN;
      failure = finish(own, this.planOfKept(own), Math.min(this.ttlMs, RETRY_MS));
    };
    const succeeded = (result: unknown): void => {
      try {
        const own = readOwnSettings(result);
        finish(own, this.planOf(own), this.ttlMs);
      } catch (error) {
        failed(error instanceof SettingsError ? new LoggableError(error.withoutValues) : error);
      }
    };
    this.inFlight.set(id, flight);
    this.runner.run(ownCopy(key), { succeeded, failed });
    return found ?? flight;
  }

  private planOf({ id, fields, standing }: OwnSettings): Plan {
    let plan = this.plans.get(id);
    if (!plan) this.plans.set(id, (plan = this.makePlan(fields, standing)));
    return plan;
  }

  /** An answer that was kept may have been good only under an override that has ended. */
  private planOfKept(own: OwnSettings): Plan {
    try {
      return this.planOf(own);
    } catch {
      return this.planOf(UNKNOWN);
    }
  }

  private report(error: unknown): void {
    this.counters.lookupFailures++;
    const now = this.clock.now();
    if (now < this.warnedAt + WARNING_GAP_MS) return;
    this.warnedAt = now;
    log.warn(
      `The lookup of the limit ${show(this.name)} failed, so a key keeps its last good answer or gets the declared limit: ${describeError(error)}`,
    );
  }
}
