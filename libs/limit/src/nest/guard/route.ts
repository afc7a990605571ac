import type { Type } from '@nestjs/common';
import { Arrivals } from '../../backlog/arrivals.js';
import type { Limit } from '../../limits/limit.js';
import { isExempt } from '../decorating.js';
import { boundOn, type Handler, lineageOf } from '../discovery.js';
import { type GuardScope, scopesOf } from './coverage.js';
import type { Choice, LimitCatalogue } from './limit-catalogue.js';
import { decisionsWantedBy } from './rate-limit-decision.decorator.js';
import { skipsOn, type Wish, wishesOn } from './rate-limit.decorator.js';

/** What the decorators around one handler come to. */
export class Route {
  /** Those of the nearest `@RateLimit`. */
  readonly wishes: readonly Wish[];
  /** The guards that are bound on the handler or its class. */
  readonly scopes: readonly GuardScope[];
  readonly hasSkips: boolean;
  /** Whether it is exempt from every limit. */
  readonly isSkipped: boolean;
  readonly keepsDecisions: boolean;
  /** Whether its decisions are kept, and it has a rate that is declared as enforced and without `always`. */
  readonly hasOwnRate: boolean;
  /** Whether the handler has the interceptor that slots need. */
  isIntercepted = false;
  /** How many of its events lost their slots on the way to the handler, and wait to take them again. */
  eventsRegainingSlots = 0;
  readonly arrivals = new Arrivals();
  private readonly allSkips: string[][];
  /** A `@RateLimit` beats the skips that are further from the handler than itself. */
  private readonly nearSkips: string[][];
  /** The limits that a `Throttle.for` applies here. */
  private readonly claimed = new Set<string>();
  private readonly choices = new Map<GuardScope, readonly Choice[]>();

  constructor(
    /** `Class.method`, and unique. */
    readonly name: string,
    type: Type,
    handler: Handler,
    private readonly catalogue: LimitCatalogue,
  ) {
    const levels = [handler, ...lineageOf(type)];
    const nearest = levels.findIndex((level) => wishesOn(level).length > 0);
    this.wishes = nearest < 0 ? [] : wishesOn(levels[nearest]);
    this.allSkips = isExempt(type) ? [[]] : levels.flatMap(skipsOn);
    this.nearSkips = nearest < 0 ? this.allSkips : levels.slice(0, nearest + 1).flatMap(skipsOn);
    this.hasSkips = this.nearSkips.length > 0;
    this.isSkipped = covers(this.nearSkips, undefined);
    this.scopes = scopesOf(boundOn('guards', type, handler));
    this.keepsDecisions = decisionsWantedBy(type).length > 0;
    this.hasOwnRate =
      this.keepsDecisions && this.own().some((choice) => isOwnRate(choice) && !this.skips(choice.name));
    this.leaveTo(this.scopes);
  }

  /** Notes guards that run here, so that a bare `Throttle` leaves them the limits that they name. */
  leaveTo(scopes: readonly GuardScope[]): void {
    for (const name of scopes.flatMap(({ only }) => only ?? [])) this.claimed.add(name);
    this.choices.clear();
  }

  /** Whether somebody asked for this guard or for a limit here, as against a global guard that merely passes by. */
  asksFor(scope: GuardScope): boolean {
    return this.wishes.length > 0 || this.scopes.includes(scope);
  }

  choicesFor(scope: GuardScope): readonly Choice[] {
    let choices = this.choices.get(scope);
    if (!choices) this.choices.set(scope, (choices = scope.only ? this.named(scope.only) : this.wished()));
    return choices;
  }

  skips(name: string): boolean {
    return covers(this.nearSkips, name);
  }

  /** Whether a bare `Throttle` applies this limit, and neither skips it nor leaves it to a `Throttle.for`. */
  keeps(name: string): boolean {
    return !this.skips(name) && !this.claimed.has(name);
  }

  private own(): (Choice | undefined)[] {
    const { catalogue, wishes } = this;
    return wishes.length > 0 ? wishes.map((wish) => catalogue.choiceFor(wish)) : [catalogue.fallback];
  }

  private wished(): Choice[] {
    if (this.isSkipped) return [];
    const choices = this.own();
    const always = this.catalogue.always.filter(
      (limit) => !choices.includes(limit) && !covers(this.allSkips, limit.name),
    );
    return [...choices, ...always].filter(
      (choice): choice is Choice => typeof choice === 'function' || (!!choice && this.keeps(choice.name)),
    );
  }

  private named(names: readonly string[]): Limit[] {
    const isWished = (name: string): boolean => this.wishes.some(({ limit }) => limit === name);
    return names
      .filter((name) => !covers(isWished(name) ? this.nearSkips : this.allSkips, name))
      .map((name) => this.catalogue.named(name));
  }
}

function isOwnRate(choice: Choice | undefined): choice is Limit {
  if (typeof choice !== 'object') return false;
  const { isEnforced, settings, rule } = choice.declared;
  return isEnforced && !settings.always && !rule.algorithm.isHeld;
}

/** A skip with no names covers every limit. */
const covers = (skips: string[][], name: string | undefined): boolean =>
  skips.some((names) => names.length === 0 || names.includes(name!));
