import { setImmediate } from 'node:timers/promises';
import { Subject } from 'rxjs';
import { ManualClock } from 'nestjs-limit/testing';
import { LimiterRegistry } from '../../libs/limit/src/limits/limiter-registry.js';
import { Runtime } from '../../libs/limit/src/runtime.js';
import { LayeredStore } from '../../libs/limit/src/storage/layers/layered-store.js';
import { Clock } from '../../libs/limit/src/time/clock.js';

/** It can leap by days without firing the timers of every second in between. */
class LeapingClock extends ManualClock {
  leapt = 0;

  override now() {
    return super.now() + this.leapt;
  }

  override setTimer(dueAt, callback) {
    return super.setTimer(dueAt - this.leapt, callback);
  }
}

/** The apps' time, but for the steps that it has taken. */
class StorageClock extends Clock {
  stepMs = 0;

  constructor(private readonly apps: Clock) {
    super();
  }

  override now() {
    return this.apps.now() + this.stepMs;
  }
}

export const FAULTS = ['lost request', 'lost reply', 'late request', 'doubled request'] as const;

/** Stands between the layers and any storage, and does to their batches what a network can. */
class UnreliableLink {
  readonly changed$ = new Subject<void>();
  /** One for each of the next batches. */
  faults: (typeof FAULTS)[number][] = [];
  isAllUp = true;
  hasFailed = false;
  private late: (() => Promise<unknown>)[] = [];

  constructor(
    private readonly real,
    readonly clock: Clock,
    private readonly track: <T>(work: Promise<T>) => Promise<T>,
    readonly mostCalls = real.mostCalls,
    readonly mostBatches = real.mostBatches,
  ) {}

  nameOf = (ref) => this.real.nameOf(ref);
  partitionOf = (ref) => this.real.partitionOf(ref);
  deadline = () => this.real.deadline();
  isUp = () => this.isAllUp;
  decide = (batch, deadline) => this.track(this.deliver(batch, deadline));

  setUp(isUp: boolean) {
    this.isAllUp = isUp;
    this.changed$.next();
  }

  /** The storage at last runs the requests that were given up. */
  async deliverLate() {
    for (const deliver of this.late.splice(0)) await deliver();
  }

  private async deliver(batch, deadline) {
    const fault = this.faults.shift();
    if (fault === 'lost reply' || fault === 'doubled request') await this.real.decide(batch, deadline);
    if (!fault || fault === 'doubled request') return this.real.decide(batch, deadline);
    if (fault === 'late request') this.late.push(() => this.real.decide(batch, this.deadline()));
    this.hasFailed = true;
    throw new Error(fault);
  }
}

/** Replicas on one test clock, each with an unreliable link. `makeStorage(testClock)` gives storages that share keys. */
export class UnreliableFleet {
  readonly clock: LeapingClock;
  readonly storageClock: StorageClock;
  readonly unsent: any[] = [];
  private readonly running = new Set<{ close(): Promise<void> }>();
  private readonly unanswered = new Set<Promise<unknown>>();

  constructor(
    private readonly makeStorage: (testClock: Clock) => any,
    startsAt: number,
  ) {
    this.clock = new LeapingClock(startsAt);
    this.storageClock = new StorageClock(this.clock);
  }

  async start(limits, policy: any = 'local') {
    const { clock } = this;
    const storage = this.makeStorage(this.storageClock);
    const runtime = new Runtime(true, clock, storage);
    const limiters = new LimiterRegistry(runtime, policy, limits);
    runtime.events.unsent$.subscribe(({ usage }) => this.unsent.push(...usage));
    await runtime.session.start();
    const link = new UnreliableLink(storage.limits.decider, clock, (work) => this.track(work));
    const store = (runtime.session.limits = new LayeredStore(link, storage.status, clock, clock));
    const close = async () => {
      this.running.delete(replica);
      let isClosed = false;
      void store.close().then(() => (isClosed = true));
      for (await this.quiet(); !isClosed; await this.quiet()) await clock.advance('1s');
      await link.deliverLate();
      await runtime.stop();
    };
    const replica = { link, limiters, limiter: (name = 'limit') => limiters.get(name), close };
    this.running.add(replica);
    return replica;
  }

  /** Resolves once the storage has answered every batch, and all that followed from those. */
  async quiet() {
    for (let idleTurns = 0; idleTurns < 5; idleTurns++) {
      await setImmediate();
      if (this.unanswered.size > 0) idleTurns = -1;
      await Promise.allSettled(this.unanswered);
    }
  }

  /** Lets time pass, a second at a time, with the storage answering at once. */
  async pass(seconds: number) {
    for (await this.quiet(); seconds-- > 0; await this.quiet()) await this.clock.advance('1s');
  }

  async stop() {
    for (const replica of Array.from(this.running)) await replica.close();
  }

  private track(work) {
    const done = () => this.unanswered.delete(work);
    this.unanswered.add(work);
    work.then(done, done);
    return work;
  }
}
