import type { ExecutionContext } from '@nestjs/common';
import type { SheddingReason } from '../../events.js';
import { OverloadedException } from '../../exceptions.js';
import type { Slot } from '../../adaptive/adaptive-limit.js';
import type { Dismissal, Waiter } from '../../shedding/admission-queue.js';
import type { PriorityLevel } from '../../shedding/load-shedding.js';
import type { MaybePromise } from '../../maybe-async.js';
import { rawOf } from '../transports/http-response.js';
import { refuse, transportOf } from '../transports/index.js';
import { tcpConnectionOf } from '../transports/rpc.js';
import type { ShedRoute } from './shed-route.js';

const RETRY_AFTER_MS = 1000;
/** A wait at the gate of up to this long happens in any burst. */
const MOMENT_MS = 50;

/** Gives up a hold on a slot. A request that was cancelled before it was answered tells nothing of latency. */
export type Release = (wasAnswered: boolean) => void;

type Verdict = 'admitted' | Dismissal;

/**
 * One request's way through load shedding. Each step is taken once, however often it is asked for: a GraphQL request
 * asks for each of its root fields. A step gives nothing if the request may go on at once.
 */
export class Admission {
  private readonly priority: PriorityLevel;
  private waitedMs = 0;
  private atGate: MaybePromise<Verdict> | undefined = undefined;
  private atLimit: MaybePromise<Verdict> | undefined = undefined;
  private slot: Slot | undefined = undefined;
  private holders = 0;
  private isOver = false;

  constructor(
    readonly route: ShedRoute,
    private readonly context: ExecutionContext,
  ) {
    this.priority = route.priority.of(context);
  }

  get isHeld(): boolean {
    return this.holders > 0;
  }

  passGate(context: ExecutionContext): Promise<void> | undefined {
    const { gate } = this.route.shedder;
    this.atGate ??= gate.tryPass()
      ? 'admitted'
      : this.wait('event-loop', (waiter, pass) => gate.wait(Object.assign(waiter, { pass })));
    return this.follow(this.atGate, context);
  }

  /** Takes a slot of the load group. Call `hold` first. */
  takeSlot(context: ExecutionContext): Promise<void> | undefined {
    return this.follow((this.atLimit ??= this.enterGroup()), context);
  }

  /** Keeps the slot until the function that it gives is first called, and every other holder's too. */
  hold(): Release {
    let isHeld = true;
    this.holders++;
    return (wasAnswered) => {
      if (!isHeld) return;
      isHeld = false;
      if (--this.holders > 0 || this.isOver) return;
      this.isOver = true;
      if (this.slot) this.route.group.leave(this.slot, wasAnswered);
    };
  }

  private enterGroup(): MaybePromise<Verdict> {
    const { group, workload, shedder } = this.route;
    if (!shedder.settings.enabled) return 'admitted';
    // The app's own guards may have taken a while.
    if (this.hasLeft(false)) return 'client-left';
    this.slot = group.tryEnter(workload);
    if (this.slot) return 'admitted';
    return this.wait('latency', (waiter, resume) => {
      const start = (slot: Slot): void => {
        if (this.isOver) group.limit.cancel(slot);
        else this.slot = slot;
        resume();
      };
      group.wait(Object.assign(waiter, { workload, start }));
    });
  }

  /** What follows the `await` runs in the request's own async context, whoever ended the wait. */
  private async wait(
    reason: SheddingReason,
    enqueue: (waiter: Waiter, resume: () => void) => void,
  ): Promise<Verdict> {
    const { priority, waitedMs, route } = this;
    const { clock, events } = route.runtime;
    const began = clock.now();
    const hasLeft = (): boolean => this.hasLeft(reason === 'latency' || clock.now() - began > MOMENT_MS);
    const verdict = await new Promise<Verdict>((resolve) =>
      enqueue({ priority, waitedMs, hasLeft, dismiss: resolve }, () => resolve('admitted')),
    );

    const waitMs = clock.now() - began;
    this.waitedMs += waitMs;
    if (events.traces.observed && (verdict === 'refused' || waitMs >= 1)) {
      events.traces.next({
        type: verdict === 'refused' ? 'shed' : 'wait',
        policy: route.group.name,
        attributes: { priority, reason, waitMs },
      });
    }
    return verdict;
  }

  /** A client may send its last messages and close the socket. They are still wanted, unless they have been held. */
  private hasLeft(wasHeld: boolean): boolean {
    const { context } = this;
    const [type, transport, args] = [context.getType(), transportOf(context), context.getArgs()];
    if (this.isOver) return true;
    if (type === 'ws') return wasHeld && transport.connection(args)!.isClosed;
    if (type === 'rpc' && wasHeld && tcpConnectionOf(args)?.isClosed) return true;
    // Middleware, such as a timeout, may have answered in the handler's place.
    const response = transport.response(args);
    return transport.connection(args)?.isClosed || (response !== undefined && rawOf(response).writableEnded);
  }

  private follow(verdict: MaybePromise<Verdict>, context: ExecutionContext): Promise<void> | undefined {
    if (verdict === 'admitted') return undefined;
    return Promise.resolve(verdict).then((known) => {
      if (known === 'admitted') return;
      // Also when nobody hears it, so that whatever has begun for the request comes to an end.
      const { runtime, group } = this.route;
      const exception = new OverloadedException(group.name, RETRY_AFTER_MS);
      return refuse({ exception, context, runtime });
    });
  }
}
