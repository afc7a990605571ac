import type { ExecutionContext } from '@nestjs/common';
import type { LimitClient } from '../../config/limit-options.js';
import type { Reader } from '../../config/limit-schema.js';
import type { Admitted } from '../../limits/admission.js';
import { readCost } from '../../limits/arguments.js';
import type { Limit, Wanted } from '../../limits/limit.js';
import { show } from '../../log.js';
import { after, inTurn, type MaybePromise } from '../../maybe-async.js';
import type { Origin, Transport } from '../transports/transport.js';
import type { ClientKeys } from './client-keys.js';
import type { Choice, Route } from './route.js';
import type { Routes } from './routes.js';

/** The address is worked out only if a function reads it. */
class Client implements LimitClient {
  readonly #keys: ClientKeys;
  readonly #origin: Origin | undefined;

  constructor(keys: ClientKeys, origin: Origin | undefined) {
    this.#keys = keys;
    this.#origin = origin;
  }

  get address(): string {
    return this.#keys.address(this.#origin);
  }
}

/** Asks the selectors and the limits' functions what one request claims. */
export class RequestClaims {
  private readonly request: unknown;
  private readonly origin: Origin | undefined;
  private readonly wanted: Wanted[] = [];

  constructor(
    private readonly routes: Routes,
    private readonly route: Route,
    private readonly context: ExecutionContext,
    transport: Transport,
    /** What earlier guards applied is not applied again. */
    private readonly earlier: Admitted | undefined,
  ) {
    this.request = transport.request(context.getArgs());
    this.origin = transport.origin(this.request);
  }

  from(choices: readonly Choice[]): MaybePromise<readonly Wanted[]> {
    try {
      const pending = inTurn(choices, (choice) => this.choose(choice));
      return pending
        ? pending.then(
            () => this.wanted,
            (error) => this.explain(error),
          )
        : this.wanted;
    } catch (error) {
      return this.explain(error);
    }
  }

  private read(reader: Reader): unknown {
    return reader(this.request, this.context, new Client(this.routes.keys, this.origin));
  }

  private choose(choice: Choice): MaybePromise<void> {
    if (typeof choice !== 'function') return this.consider(choice);
    const selected = this.read(choice) as MaybePromise<Limit | undefined>;
    return after(selected, (limit) =>
      limit && this.route.keeps(limit.name) ? this.consider(limit) : undefined,
    );
  }

  private consider(limit: Limit): MaybePromise<void> {
    if (this.isApplied(limit.name)) return;
    if (limit.plan.isEnforced) return this.want(limit);
    try {
      return this.want(limit)?.catch(() => this.warnOfDryRun(limit));
    } catch {
      this.warnOfDryRun(limit);
    }
  }

  private isApplied(name: string): boolean {
    const { earlier, wanted } = this;
    if (wanted.some(({ limit }) => limit.name === name)) return true;
    return !!earlier && [...earlier.enforced, ...earlier.dryRuns].some((receipt) => receipt.name === name);
  }

  private want(limit: Limit): Promise<void> | undefined {
    const { skipIf, cost, perHandler } = limit.settings;
    const enter = (): MaybePromise<undefined> =>
      after(this.keyFor(limit), (key) =>
        after(typeof cost === 'function' ? this.read(cost) : cost, (amount) => {
          this.wanted.push({
            limit,
            key: perHandler ? `${this.route.name}:${key}` : key,
            cost: readCost(amount),
          });
          return undefined;
        }),
      );
    return skipIf ? after(this.read(skipIf), (isSkipped) => (isSkipped ? undefined : enter())) : enter();
  }

  private keyFor({ name, settings: { key } }: Limit): MaybePromise<string> {
    const { keys } = this.routes;
    if (key === 'global') return key;
    if (key === 'ip') return keys.address(this.origin);
    return after(this.read(key), (given) => keys.given(given, name, this.origin));
  }

  private warnOfDryRun({ name }: Limit): void {
    this.routes.runtime.warnings.once(
      `The key, cost or skipIf of the dry run ${show(name)} failed on ${show(this.route.name)}: such requests pass uncounted, and would get a 500 if it were enforced`,
    );
  }

  /** A `TypeError` from a limit's function names neither the limit nor the usual cause. */
  private explain(error: unknown): never {
    if ((error as Partial<Error> | undefined)?.name !== 'TypeError') throw error;
    const hasUser = (this.request as { user?: unknown } | undefined)?.user !== undefined;
    this.routes.runtime.warnings.once(
      `A selector, key, cost or skipIf failed on ${show(this.route.name)}: such requests get a 500` +
        (hasUser
          ? ''
          : '. If it reads request.user, that was not set: Throttle must come after your authentication, and a global guard comes before those of a class'),
    );
    throw error;
  }
}
