import type { LimitOptions, StorageErrorPolicy } from '../config/limit-options.js';
import { limitOverrideSchema, limitSchema, type LimitSettings } from '../config/limit-schema.js';
import { isUnset, merge } from '../config/literal.js';
import { parse, Problems } from '../config/problems.js';
import { unitOf } from '../config/rate.js';
import { after, all, type MaybePromise } from '../maybe-async.js';
import type { Runtime } from '../runtime.js';
import type { Operation, Question } from '../storage/operation.js';
import type { Outcome } from '../storage/outcome.js';
import type { Rule } from '../storage/rule.js';
import { storedKey } from '../storage/stored-key.js';
import { ALGORITHMS } from './algorithms/index.js';
import type { LimitCounters } from './counters.js';
import { Lookups } from './lookup/lookups.js';
import type { OwnSettings } from './lookup/own-settings.js';
import { isSuspension, type Plan, planOf, type Standing } from './plan.js';

/** What all the limits of one app share. */
export interface LimitContext {
  readonly runtime: Runtime;
  readonly defaultPolicy: StorageErrorPolicy;
  overrideChanged(): void;
  /** The names of the handlers, with which the keys of a `perHandler` limit begin. */
  readonly handlers: ReadonlySet<string>;
}

/** A limit that applies to a call, with the call's key and cost. */
export interface Wanted {
  readonly limit: Limit;
  readonly key: string;
  cost: number;
}

/** Looks up the keys' plans, where the limits have a lookup. */
export const claimsOf = (wanted: readonly Wanted[]): MaybePromise<Claim[]> =>
  all(wanted.map(({ limit, key, cost }) => limit.claim('take', key, cost)));

/** What a caller asks of one limit. */
export class Claim implements Operation {
  readonly kind: Question;
  readonly rule: Rule;
  readonly key: string;
  readonly maxWaitMs: number;
  readonly origin = undefined;

  constructor(
    kind: Question,
    readonly limit: Limit,
    readonly plan: Plan,
    /** The key as the caller gave it. */
    readonly clientKey: string,
    readonly amount: number,
    maxWaitMs: number,
  ) {
    const { reservesTurns, isHeld } = plan.rule.algorithm;
    const isWindow = !reservesTurns && !isHeld;
    // A window counts what a key with no limit uses. For the others there is nothing to count.
    this.kind = plan.isUnlimited && !isWindow ? 'check' : kind;
    this.rule = plan.rule;
    this.key = storedKey(clientKey);
    this.maxWaitMs = isWindow ? 0 : Math.min(maxWaitMs, Number.MAX_SAFE_INTEGER);
  }

  /** The same claim, under the plan that is now in force. */
  renewed(maxWaitMs: number, kind: Question = 'take'): Claim {
    const { limit, plan, clientKey, amount } = this;
    return new Claim(kind, limit, limit.planAfter(plan, clientKey), clientKey, amount, maxWaitMs);
  }
}

/** A claim, and what the store made of it. */
export interface Answer {
  readonly claim: Claim;
  readonly outcome: Outcome;
}

export const isEnforced = ({ plan }: Claim): boolean => plan.isEnforced;
export const isRefused = ({ outcome }: Answer): boolean => outcome.verdict === 'refused';

/** A limit as it stands. It finds the plan for each key. */
export class Limit {
  readonly runtime: Runtime;
  readonly declared: Plan;
  /** For keys with no settings of their own. */
  plan: Plan;
  readonly lookups: Lookups | undefined;
  private override: LimitOptions = {};

  constructor(
    readonly name: string,
    private readonly options: LimitOptions,
    private readonly context: LimitContext,
    readonly counters: LimitCounters,
  ) {
    const { runtime, defaultPolicy } = context;
    const settings = parse(limitSchema, options, name);
    this.runtime = runtime;
    this.plan = this.declared = planOf(name, settings, defaultPolicy);
    if (settings.lookup && runtime.enabled)
      this.lookups = new Lookups(name, settings, runtime, counters, (own) => this.planWith(own));
  }

  get settings(): LimitSettings {
    return this.plan.settings;
  }

  /** Gives a promise only while the key's lookup has no answer. */
  planFor(clientKey: string): MaybePromise<Plan> {
    return this.lookups?.planFor(this.ownerOf(clientKey)) ?? this.plan;
  }

  /** `defaultWaitMs` applies if no `maxWait` is set. */
  claim(
    kind: Question,
    key: string,
    cost: number,
    maxWaitMs?: number,
    defaultWaitMs = 0,
  ): MaybePromise<Claim> {
    return after(
      this.planFor(key),
      (plan) => new Claim(kind, this, plan, key, cost, maxWaitMs ?? plan.settings.maxWait ?? defaultWaitMs),
    );
  }

  /** The plan in force for an earlier claim, unless the key is counted elsewhere by now. */
  planAfter(earlier: Plan, clientKey: string): Plan {
    const plan = this.lookups ? this.lookups.known(this.ownerOf(clientKey))?.plan : this.plan;
    const isAlike = plan?.rule.id === earlier.rule.id && plan.isEnforced === earlier.isEnforced;
    return isAlike && !plan.isUnknown ? plan : earlier;
  }

  /** The key without its `perHandler` prefix. */
  ownerOf(clientKey: string): string {
    if (!this.declared.settings.perHandler) return clientKey;
    const end = clientKey.indexOf(':');
    return this.context.handlers.has(clientKey.slice(0, end)) ? clientKey.slice(end + 1) : clientKey;
  }

  /** The settings that these override fields would give. Throws if they are bad, alone or with the rest. */
  settingsWith(fields: unknown): LimitSettings {
    parse(limitOverrideSchema, fields, this.name);
    const { rate } = fields as LimitOptions;
    const { settings, rule } = this.declared;
    if (rule.algorithm.isBilled && !isUnset(rate) && unitOf(rate) !== settings.rate!.unit) {
      const problems = new Problems();
      const advice = `a calendar window keeps its period, or calls would be missing from its count; give a rate per ${settings.rate!.unit}`;
      problems.add([this.name, 'rate'], rate, advice);
      problems.throwIfAny();
    }
    return this.settingsUnder(fields);
  }

  /** Puts an override in force, or with no fields ends it. */
  use(settings: LimitSettings, fields: unknown): void {
    this.override = fields ?? {};
    this.plan = planOf(this.name, settings, this.context.defaultPolicy, this.declared.rule);
    this.lookups?.replan();
    this.context.overrideChanged();
  }

  /** Throws if the key's own fields do not go with the declared ones, unless it is suspended all the same. */
  private planWith({ fields: own, standing }: OwnSettings): Plan {
    const { name, context, declared } = this;
    const planUnder = (settings: LimitSettings, inForce: Standing): Plan =>
      planOf(name, settings, context.defaultPolicy, declared.rule, inForce);
    if (isSuspension(standing)) {
      // No override lifts a suspension, not even by making it a dry run.
      const dryRun = declared.settings.dryRun && this.settings.dryRun;
      return planUnder({ ...(this.settingsIfGood(own) ?? declared.settings), dryRun }, standing);
    }
    const override = this.overrideFor(this.settingsUnder(own));
    // The override displaces a key's own fields if they do not go with it.
    const settings = this.settingsIfGood(merge(own, override)) ?? this.settingsUnder(override);
    const hasCount = !isUnset(override.rate) || !isUnset(override.maxConcurrent);
    return planUnder(settings, hasCount && standing === 'unlimited' ? 'ordinary' : standing);
  }

  /** A key that is billed takes only what leaves its calls in its own periods. */
  private overrideFor(own: LimitSettings): LimitOptions {
    if (!ALGORITHMS[own.algorithm].isBilled) return this.override;
    const { rate, blockFor, dryRun } = this.override;
    return { rate: unitOf(rate) === own.rate!.unit ? rate : undefined, blockFor, dryRun };
  }

  private settingsIfGood(fields: unknown): LimitSettings | undefined {
    try {
      return this.settingsUnder(fields);
    } catch {
      return undefined;
    }
  }

  private settingsUnder(fields: unknown): LimitSettings {
    const options = merge(this.options, fields) as LimitOptions;
    // On a monthly quota, '100/day' is a day of the calendar and not a bucket.
    const staysByCalendar = this.declared.rule.algorithm.isBilled && unitOf(options.rate);
    return parse(
      limitSchema,
      staysByCalendar ? { ...options, algorithm: 'calendar-window' } : options,
      this.name,
    );
  }
}
