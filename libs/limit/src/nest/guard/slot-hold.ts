import type { ExecutionContext } from '@nestjs/common';
import { setImmediate } from 'node:timers';
import { limitKey, type PolicyKey } from '../../backlog/step.js';
import type { Admission } from '../../limits/admission.js';
import { type Receipt, throwIfRefused } from '../../limits/receipt.js';
import { show } from '../../log.js';
import type { Runtime } from '../../runtime.js';
import { kindOf } from '../discovery.js';
import { connectionOf, onResponseEnd } from '../transports/http-response.js';
import { transportOf } from '../transports/index.js';

/** The parts of an app that a hold needs. */
interface App {
  readonly runtime: Runtime;
  readonly admission: Admission;
}

const holdsByToken = new WeakMap<object, SlotHold>();

export const tokenOf = (context: ExecutionContext): object | undefined =>
  transportOf(context).token(context.getArgs());

export const slotHoldOf = (context: ExecutionContext): SlotHold | undefined =>
  holdsByToken.get(tokenOf(context)!);

/** Keeps the slots that a guard has taken until the request is over. */
export function holdSlots(
  app: App,
  route: { readonly name: string; readonly isIntercepted: boolean },
  context: ExecutionContext,
  receipts: readonly Receipt[],
): void {
  const token = tokenOf(context);
  if (!route.isIntercepted || !token) {
    app.runtime.warnings.once(
      `The end of ${show(route.name)} cannot be seen, so its slots are held only until its HTTP response ends, if it has one. Declare the limit in the module, and name it in @RateLimit`,
    );
  }
  // Another library may pass the same token to every call.
  const earlier = token && holdsByToken.get(token);
  const hold = earlier?.context === context ? earlier : new SlotHold(app, context, route.isIntercepted);
  if (token) holdsByToken.set(token, hold);
  hold.add(receipts);
}

/**
 * The slots of one request. They are free once nothing keeps them: neither its handler nor, on a route, its response.
 * A later guard may turn the request away unseen, so with no response to watch they are let go if the handler has not
 * begun within a turn of the event loop. A handler that begins after that takes them again.
 */
export class SlotHold {
  readonly runtime: Runtime;
  private receipts: readonly Receipt[] = [];
  private isLetGo = false;
  private keepers = 0;
  /** Each ends what keeps the slots for a handler that has yet to begin. */
  private readonly expectations: (() => void)[] = [];
  private lost: AbortSignal | undefined = undefined;

  constructor(
    private readonly app: App,
    readonly context: ExecutionContext,
    private readonly isIntercepted: boolean,
  ) {
    this.runtime = app.runtime;
  }

  /** Aborts if any of the slots is taken back. */
  get signal(): AbortSignal {
    return (this.lost ??= AbortSignal.any(this.receipts.map(({ signal }) => signal)));
  }

  get keys(): PolicyKey[] {
    return this.receipts.map(keyOf);
  }

  add(receipts: readonly Receipt[]): void {
    const { context } = this;
    if (this.receipts.length === 0) this.isLetGo = false;
    this.receipts = [...this.receipts, ...receipts];
    const isRoute = context.getType() === 'http';
    // Nest may run no interceptor on a field resolver.
    const mayGoUnseen = !this.isIntercepted || kindOf(context.getHandler()) === 'field';
    const response = isRoute || mayGoUnseen ? transportOf(context).response(context.getArgs()) : undefined;
    const end = this.keep();
    if (response && !connectionOf(response).isClosed) onResponseEnd(response, end);
    else setImmediate(end);
    if (!isRoute) this.expectations.push(end);
  }

  /** Keeps the slots until the function that it gives is first called. */
  keep(): () => void {
    let isKept = true;
    this.keepers++;
    return () => {
      if (!isKept) return;
      isKept = false;
      if (--this.keepers > 0) return;
      this.isLetGo = true;
      for (const receipt of this.receipts) this.release(receipt);
    };
  }

  /** Frees and forgets the slots of these receipts' limits, for an event that is held and will pass its guard again. */
  drop(receipts: readonly Receipt[]): void {
    const dropped = this.receipts.filter(({ name }) => receipts.some((receipt) => receipt.name === name));
    for (const receipt of dropped) this.release(receipt);
    this.receipts = this.receipts.filter((receipt) => !dropped.includes(receipt));
    this.lost = undefined;
  }

  /** For a handler that is about to begin, and keeps the slots from now on. Gives false if they have been let go. */
  begin(): boolean {
    for (const end of this.expectations.splice(0)) end();
    return !this.isLetGo;
  }

  /** For a handler that begins after its client has left, and so may wait for what has happened already. */
  limitToLease(): void {
    for (const receipt of this.receipts)
      receipt.takeBackIn(
        receipt.claim.rule.periodMs,
        'outlasted its lease on a request whose client had left',
      );
  }

  /** Rejects with a refusal. */
  async takeAgain(signal: AbortSignal | undefined): Promise<void> {
    const gone = this.receipts.filter(({ holdsSlots }) => !holdsSlots);
    const claims = gone.map(({ claim }) => claim.renewed(claim.maxWaitMs));
    const { enforced, dryRuns } = await this.app.admission.admit(claims, { signal });
    throwIfRefused(enforced);
    this.receipts = [...this.receipts.filter((each) => !gone.includes(each)), ...enforced, ...dryRuns];
    this.isLetGo = false;
    this.lost = undefined;
  }

  private release(receipt: Receipt): void {
    const { backlog } = this.runtime;
    const released = receipt.release();
    if (backlog.isInUse) void released.then(() => backlog.wake(keyOf(receipt)));
  }
}

const keyOf = ({ name, claim }: Receipt): PolicyKey => limitKey(name, claim.clientKey);
