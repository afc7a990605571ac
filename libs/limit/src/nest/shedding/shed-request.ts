import type { ExecutionContext } from '@nestjs/common';
import type { Ending, Slot, Workload } from '../../adaptive/adaptive-limit.js';
import type { PriorityLevel, RequestContext } from '../../context/request-context.js';
import type { SheddingReason } from '../../events.js';
import type { MaybePromise } from '../../maybe-async.js';
import { type LoadGroup, overloaded } from '../../shedding/load-group.js';
import type { Passage } from '../../shedding/request-queue.js';
import type { Shedder } from '../../shedding/shedder.js';
import { clientOf, refuse } from '../transports/index.js';
import { tcpConnectionOf } from '../transports/rpc.js';
import type { RoutePriority } from './priority.js';

/** A wait at the gate of up to this long happens in any burst. */
const MOMENT_MS = 50;

/** Gives up a hold on a slot. A request with no `ending` was cancelled, and tells nothing of latency. */
export type Release = (ending?: Exclude<Ending, 'late'>) => void;

/** What load shedding knows of one handler. */
export interface ShedRoute {
  readonly shedder: Shedder;
  readonly group: LoadGroup;
  readonly workload: Workload;
  readonly priority: RoutePriority;
  /** Whether it can be refused before its body is read, which holds until a request shows otherwise. */
  isForeseeable: boolean;
}

/**
 * One request's way through load shedding. Each step is taken once, however often it is asked for: a GraphQL request
 * asks for each of its root fields. A step gives nothing if the request may go on at once.
 */
export class ShedRequest {
  atGate: MaybePromise<Passage> | undefined = undefined;
  private atLimit: MaybePromise<Passage> | undefined = undefined;
  private slot: Slot | undefined = undefined;
  private weight: number | undefined = undefined;
  private waitedMs = 0;
  private holders = 0;
  private isOver = false;

  constructor(
    readonly route: ShedRoute,
    private readonly execution: ExecutionContext,
    private readonly context: RequestContext | undefined,
    private readonly priority: PriorityLevel,
    private readonly weigh: () => number,
  ) {}

  get wasHeld(): boolean {
    return this.holders > 0 || this.isOver;
  }

  passGate(execution: ExecutionContext): Promise<void> | undefined {
    this.atGate ??= this.route.shedder.gate.tryPass() ? 'admitted' : this.wait('event-loop');
    return this.follow(this.atGate, execution);
  }

  /** Takes a slot of the load group, if something holds it. */
  takeSlot(execution: ExecutionContext): Promise<void> | undefined {
    return this.wasHeld ? this.follow((this.atLimit ??= this.enterGroup()), execution) : undefined;
  }

  /** Gives the slot back for a time that is not the dependency's, such as a wait for a rate limit. */
  stepAside(): void {
    if (!this.slot) return;
    this.route.group.leave(this.slot);
    this.slot = this.atLimit = undefined;
  }

  /** Keeps the slot until the function that it gives is first called, and every other holder's too. */
  hold(): Release {
    let isHeld = true;
    this.holders++;
    return (ending) => {
      if (!isHeld) return;
      isHeld = false;
      if (--this.holders > 0 || this.isOver) return;
      const { slot } = this;
      if (slot) this.route.group.leave(slot, ending && this.endingOf(ending));
      this.slot = undefined;
      this.isOver = true;
    };
  }

  /** A stranger may name any deadline, so its passing says nothing of the dependency. */
  private endingOf(ending: Ending): Ending | undefined {
    if (!this.isAbandoned(true)) return ending;
    return this.context?.deadline.isStrangers ? undefined : 'late';
  }

  private enterGroup(): MaybePromise<Passage> {
    const { shedder, group, workload } = this.route;
    if (!shedder.settings.enabled) return 'admitted';
    if (this.isAbandoned(false)) return 'abandoned';
    this.slot = group.tryEnter(workload);
    return this.slot ? 'admitted' : this.wait('latency');
  }

  /** What follows the `await` runs in the request's own async context, whoever ended the wait. */
  private async wait(reason: SheddingReason): Promise<Passage> {
    const { priority, context } = this;
    const { shedder, group, workload } = this.route;
    const { clock } = shedder.runtime;
    const began = clock.now();
    const passage = await new Promise<Passage>((resolve) =>
      (reason === 'latency' ? group : shedder.gate).wait({
        priority,
        workload,
        isLaterCall: context?.isLaterCall ?? false,
        weight: (this.weight ??= this.weigh()),
        at: began - this.waitedMs,
        isAbandoned: () => this.isAbandoned(reason === 'latency' || clock.now() - began > MOMENT_MS),
        resume: (ending, slot) => {
          this.slot ??= slot;
          resolve(ending);
        },
      }),
    );

    const waitMs = clock.now() - began;
    this.waitedMs += waitMs;
    if (passage === 'refused' || waitMs >= 1)
      group.trace(passage === 'refused' ? 'shed' : 'wait', { priority, reason, waitMs });
    return passage;
  }

  /** A client may send its last messages and close the socket. They are still wanted, unless they have been held. */
  private isAbandoned(wasHeld: boolean): boolean {
    const { execution } = this;
    const [type, args] = [execution.getType(), execution.getArgs()];
    if (this.isOver || this.context?.abortReason) return true;
    if (type === 'ws' && !wasHeld) return false;
    if (type === 'rpc' && wasHeld && tcpConnectionOf(args)?.isClosed) return true;
    return clientOf(execution)?.isClosed === true;
  }

  private follow(passage: MaybePromise<Passage>, execution: ExecutionContext): Promise<void> | undefined {
    if (passage === 'admitted') return undefined;
    return Promise.resolve(passage).then((known) => {
      if (known === 'admitted') return;
      // Also when nobody hears it, so that whatever has begun for the request comes to an end.
      const { shedder, group } = this.route;
      const exception = this.context?.abortReason ?? overloaded(group.name);
      return refuse({ exception, context: execution, runtime: shedder.runtime });
    });
  }
}
