import type { LimitSettings } from '../../config/limit-schema.js';
import { SettingsError } from '../../config/problems.js';
import { describeError, log, LoggableError, show } from '../../log.js';
import type { MaybePromise } from '../../maybe-async.js';
import type { Runtime } from '../../runtime.js';
import { ownCopy, storedKey } from '../../storage/stored-key.js';
import type { Plan } from '../plan.js';
import { LookupRunner } from './lookup-runner.js';
import { type OwnSettings, readOwnSettings, UNKNOWN } from './own-settings.js';
import { RecentMap } from './recent-map.js';

const DEFAULT_TTL_MS = 60_000;
/** A lookup that failed is not tried again for this long, or for `lookupTtl` if that is shorter. */
const RETRY_MS = 5000;
/** The same for a key whose calls fail meanwhile. */
export const UNBILLABLE_RETRY_MS = 1000;
const KEYS_KEPT = 50_000;
const PLANS_KEPT = 1000;
const WARNING_GAP_MS = 60_000;

/** What is known of one key. */
interface Known {
  own: OwnSettings;
  /** Made from `own` when it is needed, and again after an override. */
  plan: Plan | undefined;
  expiresAt: number;
  /** Before the first lookup and after `refresh`, callers wait for the next. `own` is then only the last good answer. */
  isDropped: boolean;
  /** The lookup that callers wait for. */
  flight: Promise<Plan> | undefined;
  /** The answers of the lookups up to this number are out of date. */
  asOf: number;
}

const DROPPED = { expiresAt: -Infinity, isDropped: true, flight: undefined };

/** Finds each key's plan with the limit's `lookup`, and remembers it. */
export class Lookups {
  private readonly withPlan = new RecentMap<Known>(KEYS_KEPT);
  /** Anyone can make up such keys, so they must not push out the others. */
  private readonly withoutPlan = new RecentMap<Known>(KEYS_KEPT);
  /** Keys with the same settings share a plan. */
  private plans = new RecentMap<Plan>(PLANS_KEPT);
  private lookupsBegun = 0;
  private readonly runner: LookupRunner;
  private readonly ttlMs: number;
  private warnedAt = -Infinity;
  private expiredAllAt = -Infinity;

  constructor(
    private readonly name: string,
    { lookup, lookupTtl }: LimitSettings,
    private readonly runtime: Runtime,
    private readonly counters: { lookupFailures: number },
    /** Throws if the fields do not go with the limit's. */
    private readonly makePlan: (own: OwnSettings) => Plan,
  ) {
    // A lookup serves all of a key's requests, so it must not end with the one that starts it.
    this.runner = new LookupRunner(
      (key) => runtime.requests.run(undefined, () => lookup!(key)),
      runtime.clock,
    );
    this.ttlMs = lookupTtl ?? DEFAULT_TTL_MS;
  }

  /** An answer that has expired serves until the next has come. */
  planFor(key: string): MaybePromise<Plan> {
    const known = this.known(key) ?? this.add(key);
    if (this.runtime.clock.now() < known.expiresAt) return known.plan!;
    const next = known.flight ?? this.fetch(ownCopy(key), known);
    return known.isDropped || known.plan!.isUnbillable ? next : known.plan!;
  }

  /** The key's plan, if that needs no lookup. */
  freshPlanFor(key: string, now: number): Plan | undefined {
    const known = this.known(key);
    return known && now < known.expiresAt ? known.plan : undefined;
  }

  known(key: string): Known | undefined {
    const known = this.find(storedKey(key));
    if (known) known.plan ??= this.planOf(known.own);
    return known;
  }

  /** Takes the key as `storedKey` gives it. A lookup that is under way may have read the old settings, too. */
  drop(id: string): void {
    const known = this.find(id);
    if (known) Object.assign(known, DROPPED, { asOf: this.lookupsBegun });
  }

  /** For when word of a `refresh` may have been lost. Once in a `lookupTtl`, so that a link that flaps costs little. */
  expireAll(): void {
    const now = this.runtime.clock.now();
    if (now < this.expiredAllAt + this.ttlMs) return;
    this.expiredAllAt = now;
    for (const known of this.all()) known.expiresAt = -Infinity;
  }

  /** For when an override has begun or ended. */
  replan(): void {
    for (const known of this.all()) known.plan = undefined;
    this.plans = new RecentMap(PLANS_KEPT);
  }

  private all(): Known[] {
    return [...this.withPlan.values(), ...this.withoutPlan.values()];
  }

  private find(id: string): Known | undefined {
    return this.withPlan.get(id) ?? this.withoutPlan.get(id);
  }

  private add(key: string): Known {
    const known = { own: UNKNOWN, plan: this.planOf(UNKNOWN), asOf: 0, ...DROPPED };
    this.withoutPlan.set(storedKey(key), known);
    return known;
  }

  private fetch(key: string, known: Known): MaybePromise<Plan> {
    const number = ++this.lookupsBegun;
    let found: Plan | undefined;
    let resolve!: (plan: Plan) => void;
    const flight = (known.flight = new Promise<Plan>((done) => (resolve = done)));
    const finish = (plan: Plan): void => {
      if (known.flight === flight) known.flight = undefined;
      resolve((found = plan));
    };
    const failed = (error: unknown): void => {
      this.report(error);
      const plan = this.planOf(known.own);
      const retryMs = plan.isUnbillable ? UNBILLABLE_RETRY_MS : RETRY_MS;
      if (known.flight === flight) this.keep(key, known, known.own, Math.min(this.ttlMs, retryMs));
      finish(plan);
    };
    const succeeded = (result: unknown): void => {
      try {
        const own = readOwnSettings(result);
        const plan = this.planOf(own);
        if (number > known.asOf) this.keep(key, Object.assign(known, { asOf: number }), own, this.ttlMs);
        finish(plan);
      } catch (error) {
        failed(error instanceof SettingsError ? new LoggableError(error.withoutValues) : error);
      }
    };
    this.runner.run(key, succeeded, failed);
    return found ?? flight;
  }

  private keep(key: string, known: Known, own: OwnSettings, ttlMs: number): void {
    const id = storedKey(key);
    // The key may have been pushed out and met again meanwhile.
    if ((this.find(id) ?? known) !== known) return;
    const { withPlan, withoutPlan } = this;
    const expiresAt = this.runtime.clock.now() + ttlMs;
    Object.assign(known, { own, plan: this.planOf(own), expiresAt, isDropped: false });
    const [home, other] = own.shown === undefined ? [withoutPlan, withPlan] : [withPlan, withoutPlan];
    home.set(id, known);
    other.delete(id);
  }

  private planOf(own: OwnSettings): Plan {
    let plan = this.plans.get(own.id);
    if (!plan) this.plans.set(own.id, (plan = this.makePlan(own)));
    return plan;
  }

  private report(error: unknown): void {
    this.counters.lookupFailures++;
    const now = this.runtime.clock.now();
    if (now < this.warnedAt + WARNING_GAP_MS) return;
    this.warnedAt = now;
    const otherwise = this.planOf(UNKNOWN).isUnbillable ? 'cannot be billed' : 'gets the declared limit';
    log.warn(
      `The lookup of the limit ${show(this.name)} failed, so a key keeps its last good answer or ${otherwise}: ${describeError(error)}`,
    );
  }
}
