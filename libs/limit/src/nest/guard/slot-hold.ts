import type { ExecutionContext } from '@nestjs/common';
import { setImmediate } from 'node:timers';
import { RateLimitException } from '../../exceptions.js';
import { type Receipt, refusalAmong } from '../../limits/receipt.js';
import { show } from '../../log.js';
import { after, all, type MaybePromise } from '../../maybe-async.js';
import type { Runtime } from '../../runtime.js';
import { onAbort } from '../../time/abort.js';
import { connectionOf } from '../transports/http-response.js';
import { transportOf } from '../transports/index.js';
import { departureOf } from '../transports/connection.js';
import type { Route } from './route.js';
import type { Routes } from './routes.js';

const holdsByToken = new WeakMap<object, SlotHold>();

const tokenOf = (context: ExecutionContext): object | undefined =>
  transportOf(context).token(context.getArgs());

export const slotHoldOf = (context: ExecutionContext): SlotHold | undefined =>
  holdsByToken.get(tokenOf(context)!);

/** Keeps the slots that a guard has taken until the request is over. */
export function holdSlots(
  routes: Routes,
  route: Route,
  context: ExecutionContext,
  receipts: readonly Receipt[],
): void {
  const token = tokenOf(context);
  if (!route.isIntercepted || !token) {
    routes.runtime.warnings.once(
      `The end of ${show(route.name)} cannot be seen, so its slots are held only until its HTTP response ends, if it has one. Declare the limit in the module, and name it in @RateLimit`,
    );
  }
  // Another library may pass the same token to every call.
  const earlier = token && holdsByToken.get(token);
  const hold = earlier?.context === context ? earlier : new SlotHold(routes, context);
  if (token) holdsByToken.set(token, hold);
  hold.add(receipts);
}

/**
 * The slots of one request. They are free once its response has ended and its handler is not running. A later guard
 * may turn the request away unseen, so with no response to watch they are let go if the handler has not begun within
 * a turn of the event loop. A handler that begins after that takes them again.
 */
export class SlotHold {
  readonly runtime: Runtime;
  private held: readonly Receipt[] = [];
  private letGo: readonly Receipt[] = [];
  private running = 0;
  private isResponseOpen = false;

  constructor(
    private readonly routes: Routes,
    readonly context: ExecutionContext,
  ) {
    this.runtime = routes.runtime;
    const response = transportOf(context).response(context.getArgs());
    const ended = response && departureOf(connectionOf(response));
    if (!ended || ended.aborted) return;
    this.isResponseOpen = true;
    onAbort(ended, () => {
      this.isResponseOpen = false;
      this.releaseIfOver();
    });
  }

  add(receipts: readonly Receipt[]): void {
    this.held = [...this.held, ...receipts];
    if (!this.isResponseOpen) setImmediate(() => this.releaseIfOver());
  }

  /** Call it before the handler runs, and `end` after it, even if this throws a refusal. */
  begin(signal: AbortSignal | undefined): MaybePromise<void> {
    this.running++;
    if (this.letGo.length === 0) return;
    const claims = all(
      this.letGo.map(({ claim }) => claim.limit.claim('take', claim.clientKey, claim.amount)),
    );
    const admitted = after(claims, (made) => this.routes.admission.admit(made, { signal }));
    return after(admitted, ({ enforced, dryRuns }) => {
      const refusal = refusalAmong(enforced);
      if (refusal) throw new RateLimitException(refusal.name, refusal.retryAfterMs);
      [this.held, this.letGo] = [[...this.held, ...enforced, ...dryRuns], []];
    });
  }

  end(): void {
    this.running--;
    this.releaseIfOver();
  }

  private releaseIfOver(): void {
    if (this.running > 0 || this.isResponseOpen) return;
    for (const receipt of this.held) void receipt.release();
    [this.held, this.letGo] = [[], [...this.letGo, ...this.held]];
  }
}
