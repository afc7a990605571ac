import type { ExecutionContext } from '@nestjs/common';
import { setImmediate } from 'node:timers';
import { limitKey } from '../../backlog/step.js';
import { ClientLeftException, LimitException } from '../../exceptions.js';
import type { Admission } from '../../limits/admission.js';
import { type Receipt, throwIfRefused } from '../../limits/receipt.js';
import { show } from '../../log.js';
import { after, type MaybePromise, orElse } from '../../maybe-async.js';
import { refundBill } from '../bill.js';
import { kindOf } from '../discovery.js';
import { departureOf } from '../transports/connection.js';
import { passEvent } from '../transports/events.js';
import { carrierOf, connectionOf, onResponseEnd } from '../transports/http-response.js';
import { clientOf, httpResponseOf, refuse } from '../transports/index.js';
import { isEvent } from '../transports/rpc.js';
import { announceClose, isAbandoned } from './departure.js';
import { followResult } from './handler-result.js';

/** On the context, which all the guards of a request share. With slots it is on the carrier too, for the interceptor. */
export const HOLDINGS = Symbol('holdings');
export type Holder = { [HOLDINGS]?: Holdings };

export const slotHoldingsOf = (context: ExecutionContext): Holdings | undefined =>
  (carrierOf(context) as Holder)[HOLDINGS];

/**
 * All that the guards of one request have admitted. Its slots are free once nothing keeps them: neither its handler
 * nor, on a route, its response. A later guard may turn the request away unseen, so with no response to watch they are
 * let go if the handler has not begun within a turn of the event loop. A handler that begins after that takes them again.
 */
export class Holdings {
  receipts: readonly Receipt[] = [];
  private keepers = 0;
  /** Each ends what keeps the slots for a handler that has yet to begin. */
  private readonly expectations: (() => void)[] = [];

  constructor(
    private readonly admission: Admission,
    private readonly route: { name: string; isIntercepted: boolean; eventsRegainingSlots: number },
    private readonly context: ExecutionContext,
  ) {}

  /** The receipts that took slots, whether or not they still hold them. */
  get slots(): Receipt[] {
    return this.receipts.filter(
      ({ outcome }) => outcome.rule.algorithm.isHeld && outcome.verdict === 'charged',
    );
  }

  /** For a guard that has taken slots. */
  expectHandler(): void {
    const { name, isIntercepted } = this.route;
    const { context } = this;
    (carrierOf(context) as Holder)[HOLDINGS] = this;
    if (!isIntercepted) {
      this.admission.runtime.warnings.once(
        `The end of ${show(name)} cannot be seen, so its slots are held only until its HTTP response ends, if it has one. Declare the limit in the module, and name it in @RateLimit`,
      );
    }
    const isRoute = context.getType() === 'http';
    // Nest may run no interceptor on a field resolver.
    const mayGoUnseen = !isIntercepted || kindOf(context.getHandler()) === 'field';
    const response = isRoute || mayGoUnseen ? httpResponseOf(context) : undefined;
    const end = this.keep();
    if (response && !connectionOf(response).isClosed) onResponseEnd(response, end);
    else setImmediate(end);
    if (!isRoute) this.expectations.push(end);
  }

  /** `keep`, for a request that has reached its handler's pipes. Its end is seen from here on. */
  arrive(): () => void {
    const end = this.keep();
    for (const endExpectation of this.expectations.splice(0)) endExpectation();
    return end;
  }

  /** Keeps the slots until the function that it gives is first called. */
  private keep(): () => void {
    let isKept = true;
    this.keepers++;
    return () => {
      if (isKept && --this.keepers === 0) for (const { release } of this.slots) void release();
      isKept = false;
    };
  }

  /** Keeps the slots for one run of the handler, and gives what Nest is to take for its result. A promise is seen out. */
  run(callHandler: () => unknown): unknown {
    if (isAbandoned(this.context)) this.abandon();
    const end = this.keep();
    const call = (): unknown => {
      const client = clientOf(this.context);
      if (client) announceClose(client);
      // Such a handler may wait for what has happened already.
      for (const slot of client?.isClosed ? this.slots : [])
        slot.limitToLease('outlasted its lease on a request whose client had left');
      return callHandler();
    };
    const handOn = (result: unknown): unknown => {
      const followed = followResult(result, this.context, () => this.keep());
      end();
      return followed;
    };
    const fail = (error: unknown): never => {
      end();
      throw error;
    };
    return orElse(() => after(after(this.regainSlots(), call), handOn), fail);
  }

  private regainSlots(): MaybePromise<void> {
    const { context, route, slots } = this;
    const { runtime } = this.admission;
    // An event that still has its slots must not overtake those that wait for theirs.
    const mustQueue = route.eventsRegainingSlots > 0 && isEvent(context);
    if (!mustQueue && slots.every(({ holdsSlots }) => holdsSlots)) return;
    if (isEvent(context)) {
      const keys = slots.map(({ name, key }) => limitKey(name, key));
      const resumeDeadline = runtime.requests.current()?.pause();
      route.eventsRegainingSlots++;
      return passEvent(context, runtime, { keys, decide: () => this.takeAgain() })
        .finally(() => route.eventsRegainingSlots--)
        .then(resumeDeadline);
    }
    const client = clientOf(context);
    return this.takeAgain(client && departureOf(client)).catch((exception: unknown) =>
      exception instanceof LimitException ? refuse({ exception, context, runtime }) : this.abandon(),
    );
  }

  /** Rejects with a refusal. */
  private async takeAgain(signal?: AbortSignal): Promise<void> {
    const gone = this.slots.filter(({ holdsSlots }) => !holdsSlots);
    const claims = gone.map(({ claim }) => claim.renewed(claim.maxWaitMs));
    const taken = await this.admission.admit(claims, { signal, isReturning: true });
    throwIfRefused(taken);
    this.receipts = [...this.receipts.filter((receipt) => !gone.includes(receipt)), ...taken];
  }

  private abandon(): never {
    refundBill(this.context);
    throw new ClientLeftException(this.context.getHandler().name);
  }
}
