import type { ExecutionContext } from '@nestjs/common';
import type { LimitClient } from '../../config/limit-options.js';
import type { Reader } from '../../config/limit-schema.js';
import { readCost } from '../../limits/arguments.js';
import type { Limit, Wanted } from '../../limits/limit.js';
import type { Receipt } from '../../limits/receipt.js';
import { show } from '../../log.js';
import { after, inTurn, type MaybePromise, orElse } from '../../maybe-async.js';
import type { Origin } from '../transports/transport.js';
import type { Choice } from './limit-catalogue.js';
import type { Route } from './route.js';
import type { Routes } from './routes.js';

/** The address is worked out only if a function reads it. */
class Client implements LimitClient {
  readonly #findAddress: () => string;

  constructor(findAddress: () => string) {
    this.#findAddress = findAddress;
  }

  get address(): string {
    return this.#findAddress();
  }
}

/** Asks the selectors and the limits' functions what one request claims. */
export class RequestClaims {
  private readonly wanted: Wanted[] = [];

  constructor(
    private readonly routes: Routes,
    private readonly route: Route,
    private readonly context: ExecutionContext,
    private readonly request: unknown,
    private readonly origin: Origin | undefined,
  ) {}

  /** A limit that an earlier guard has applied, or that is chosen twice, is not applied again. */
  from(choices: readonly Choice[], earlier: readonly Receipt[]): MaybePromise<readonly Wanted[]> {
    const { wanted } = this;
    const consider = (limit: Limit | undefined): MaybePromise<void> => {
      if (!limit || earlier.some(({ name }) => name === limit.name)) return;
      if (wanted.some((each) => each.limit.name === limit.name)) return;
      return limit.plan.isEnforced ? this.want(limit) : this.wantDryRun(limit);
    };
    const choose = (choice: Choice): MaybePromise<void> =>
      typeof choice === 'function' ? after(this.select(choice), consider) : consider(choice);
    return orElse(
      () => after(inTurn(choices, choose), () => wanted),
      (error) => this.explain(error),
    );
  }

  private read(reader: Reader): unknown {
    return reader(this.request, this.context, new Client(() => this.routes.keys.address(this.origin)));
  }

  private select(selector: Reader): MaybePromise<Limit | undefined> {
    const selected = this.read(selector) as MaybePromise<Limit | undefined>;
    return after(selected, (limit) => (limit && this.route.keeps(limit.name) ? limit : undefined));
  }

  private want(limit: Limit): MaybePromise<void> {
    const { skipIf, cost, perHandler } = limit.settings;
    const enter = (): MaybePromise<void> =>
      after(this.keyFor(limit), (key) =>
        after(typeof cost === 'function' ? this.read(cost) : cost, (amount) => {
          const prefix = perHandler ? `${this.route.name}:` : '';
          this.wanted.push({ limit, key: prefix + key, cost: readCost(amount) });
        }),
      );
    return skipIf ? after(this.read(skipIf), (isSkipped) => (isSkipped ? undefined : enter())) : enter();
  }

  private wantDryRun(limit: Limit): MaybePromise<void> {
    const warn = (): void =>
      this.routes.runtime.warnings.once(
        `The key, cost or skipIf of the dry run ${show(limit.name)} failed on ${show(this.route.name)}: such requests pass uncounted, and would get a 500 if it were enforced`,
      );
    return orElse(() => this.want(limit), warn);
  }

  private keyFor({ name, settings: { key } }: Limit): MaybePromise<string> {
    const { keys } = this.routes;
    if (key === 'global') return key;
    if (key === 'ip') return keys.address(this.origin);
    return after(this.read(key), (given) => keys.given(given, name, this.origin));
  }

  /** A `TypeError` from a limit's function names neither the limit nor the usual cause. */
  private explain(error: unknown): never {
    if ((error as Partial<Error> | undefined)?.name !== 'TypeError') throw error;
    const hasUser = (this.request as { user?: unknown } | undefined)?.user !== undefined;
    this.routes.runtime.warnings.once(
      `A selector, key, cost or skipIf failed on ${show(this.route.name)}: such requests get a 500` +
        (hasUser
          ? ''
          : '. If it reads request.user, that was not set: Throttle must come after your authentication, and a global guard comes before request-scoped ones and those of a class'),
    );
    throw error;
  }
}
