import type { LimitOptions, StorageErrorPolicy } from '../config/limit-options.js';
import { limitOverrideSchema, limitSchema, type LimitSettings } from '../config/limit-schema.js';
import { merge } from '../config/literal.js';
import { parse, Problems } from '../config/problems.js';
import { unitOf } from '../config/rate.js';
import { isUnset } from '../config/values.js';
import { after, all, type MaybePromise } from '../maybe-async.js';
import type { Runtime } from '../runtime.js';
import type { Question } from '../storage/operation.js';
import { storedKey } from '../storage/stored-key.js';
import { ALGORITHMS } from './algorithms/index.js';
import { Claim, type ClaimedLimit } from './claim.js';
import type { LimitCounters } from './counters.js';
import { Lookups } from './lookup/lookups.js';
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
  readonly cost: number;
}

/** Looks up the keys' plans, where the limits have a lookup. */
export const claimsOf = (wanted: readonly Wanted[]): MaybePromise<Claim[]> =>
  all(wanted.map(({ limit, key, cost }) => limit.claim('take', key, cost)));

/** A limit as it stands. It finds the plan for each key. */
export class Limit implements ClaimedLimit {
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
    const { lookup } = settings;
    // A lookup serves all of a key's requests, so it must not end with the one that starts it.
    const detached = (key: string) => runtime.requests.run(undefined, () => lookup!(key));
    this.lookups =
      lookup && runtime.enabled
        ? new Lookups(name, { ...settings, lookup: detached }, runtime.clock, counters, (own, standing) =>
            this.planWith(own, standing),
          )
        : undefined;
  }

  get settings(): LimitSettings {
    return this.plan.settings;
  }

  /** Gives a promise only while the key's lookup has no answer. `defaultWaitMs` applies if no `maxWait` is set. */
  claim(
    kind: Question,
    clientKey: string,
    cost: number,
    maxWaitMs?: number,
    defaultWaitMs = 0,
  ): MaybePromise<Claim> {
    const { lookups, runtime } = this;
    const claimUnder = (plan: Plan): Claim =>
      new Claim(
        kind,
        this,
        plan,
        clientKey,
        storedKey(clientKey),
        cost,
        maxWaitMs ?? plan.settings.maxWait ?? defaultWaitMs,
      );
    return lookups
      ? after(lookups.planFor(this.ownerOf(clientKey), runtime.clock.now()), claimUnder)
      : claimUnder(this.plan);
  }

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
  private planWith(own: object, standing: Standing): Plan {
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
