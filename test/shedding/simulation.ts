// The real control loop, on a model of Node's event loop in virtual time, under seeded Poisson traffic.
import { Runtime } from '../../libs/limit/src/runtime.js';
import type { Slot } from '../../libs/limit/src/adaptive/adaptive-limit.js';
import type { EventLoop } from '../../libs/limit/src/shedding/event-loop-gate.js';
import type { PriorityLevel } from '../../libs/limit/src/shedding/load-shedding.js';
import { Shedder } from '../../libs/limit/src/shedding/shedder.js';
import { MemoryStorage } from '../../libs/limit/src/storage/memory-storage.js';
import { Clock } from '../../libs/limit/src/time/clock.js';

export type Random = () => number;
/** Gives the time at which a call made now is answered. */
export type Dependency = (now: number, random: Random) => number;
/** A number that may change with time, or by chance. */
export type Varying = number | ((now: number, random: Random) => number);

export interface Route {
  perSecond: Varying;
  /** CPU time before the call to the dependency, and after it. */
  cpuMs?: number;
  cpuAfterMs?: number;
  dependency?: Dependency;
  group?: string;
}

export interface Scenario {
  seconds: number;
  routes: Record<string, Route>;
  seed?: number;
  /** They share the dependencies, and also the CPU, so give them no costly handlers. */
  replicas?: number;
  /** The CPU time to read a request, and to write an answer. */
  overheadMs?: number;
  newConnections?: boolean;
  /** When clients hang up. */
  patienceMs?: number;
  /** The share of requests that are low; a tenth are critical. */
  lowShare?: number;
  pause?: { at: number; ms: number };
  isProtected?: boolean;
}

export interface Request {
  route: string;
  priority: PriorityLevel;
  sentAt: number;
  outcome?: 'served' | 'refused' | 'late';
  endedAt?: number;
}

// Jest makes each read of a global slow.
const { floor, log, max, min } = Math;

const TURN_MS = 0.01;
/** Not a round time, as probes go by the wall clock. */
const EPOCH = 1_700_000_001_234;

const valueOf = (value: Varying, now: number, random: Random): number =>
  typeof value === 'number' ? value : value(now, random);

export const step =
  (before: Varying, at: number, after: Varying): Varying =>
  (now, random) =>
    valueOf(now < at ? before : after, now, random);

export const exponential =
  (meanMs: number): Varying =>
  (_, random) =>
    -meanMs * log(1 - random());

export const around =
  (meanMs: Varying): Varying =>
  (now, random) =>
    valueOf(meanMs, now, random) * (0.75 + random() / 2);

/** Serves any number of calls at once. */
export const unbounded =
  (latencyMs: Varying): Dependency =>
  (now, random) =>
    now + valueOf(latencyMs, now, random);

/** Answers that share of the calls in a millisecond. */
export const cached =
  (hitShare: number, dependency: Dependency): Dependency =>
  (now, random) =>
    random() < hitShare ? now + 1 : dependency(now, random);

/** So many connections, first come first served. Gives the dependency for calls that hold one for `holdMs`. */
export function pool(size: number): (holdMs: Varying) => Dependency {
  const freeAt = Array.from({ length: size }, () => 0);
  return (holdMs) => (now, random) => {
    const first = freeAt.indexOf(min(...freeAt));
    const start = max(now, freeAt[first]);
    return (freeAt[first] = start + valueOf(holdMs, start, random));
  };
}

function seeded(seed: number): Random {
  let state = Math.imul(seed, 0x9e3779b9) | 1;
  return () => {
    state ^= state << 13;
    state ^= state >>> 17;
    state ^= state << 5;
    return (state >>> 0) / 2 ** 32;
  };
}

/** A clock, and the phases of an event loop. Code spends CPU time by adding to `elapsed`. */
class VirtualLoop extends Clock implements EventLoop {
  elapsed = 0;
  private immediates: (() => void)[] = [];
  private readonly microtasks: (() => void)[] = [];
  private readonly ticks: (() => void)[] = [];

  override now = (): number => EPOCH + this.elapsed;
  immediate = (callback: () => void): void => void this.immediates.push(callback);
  microtask = (callback: () => void): void => void this.microtasks.push(callback);
  afterMicrotasks = (callback: () => void): void => void this.ticks.push(callback);
  protected override arm(): void {}

  /** When there is next something to do, sockets aside. */
  get wakesAt(): number {
    return this.immediates.length > 0 ? 0 : (this.timers.first?.dueAt ?? Infinity) - EPOCH;
  }

  turn(poll: () => (() => void)[]): void {
    const now = this.now();
    for (let timer = this.timers.first; timer && timer.dueAt <= now; timer = this.timers.first) {
      this.timers.remove(timer);
      this.run(timer.callback);
    }
    for (const callback of poll()) this.run(callback);
    for (const callback of this.immediates.splice(0)) this.run(callback);
    this.elapsed += TURN_MS;
  }

  private run(first: () => void): void {
    for (
      let task: (() => void) | undefined = first;
      task;
      task = this.microtasks.shift() ?? this.ticks.shift()
    )
      task();
  }
}

function trafficOf({ routes, seconds, lowShare = 0 }: Scenario, random: Random): Request[] {
  const requests: Request[] = [];
  for (const [route, { perSecond }] of Object.entries(routes)) {
    for (let sentAt = 0; sentAt < seconds * 1000;) {
      const rate = valueOf(perSecond, sentAt, random);
      const draw = random();
      if (rate > 0) {
        requests.push({
          route,
          sentAt,
          priority: draw < 0.1 ? 'critical' : draw < 0.1 + lowShare ? 'low' : 'normal',
        });
      }
      sentAt += rate > 0 ? (-1000 * log(1 - random())) / rate : 10;
    }
  }
  return requests.sort((a, b) => a.sentAt - b.sentAt);
}

export function simulate(scenario: Scenario) {
  const { routes, seed = 1, overheadMs = 0.03, patienceMs = 1000, isProtected = true, pause } = scenario;
  const random = seeded(seed);
  const loop = new VirtualLoop();
  const requests = trafficOf(scenario, random);
  const replicas = Array.from({ length: scenario.replicas ?? 1 }, () => {
    const shedder = new Shedder(new Runtime(true, loop, new MemoryStorage()), { maxWait: 500 }, loop);
    const handlers = Object.entries(routes).map(([name, route]) => {
      const group = shedder.group(route.group ?? 'default');
      return [name, { group, workload: group.limit.addWorkload() }] as const;
    });
    return { shedder, handlers: new Map(handlers) };
  });

  function receive(request: Request): void {
    const { shedder, handlers } = replicas[floor(random() * replicas.length)];
    const { group, workload } = handlers.get(request.route)!;
    const { cpuMs = 0, cpuAfterMs = 0, dependency } = routes[request.route];
    const readAt = (loop.elapsed += overheadMs);
    const hasLeft = (): boolean => loop.elapsed - request.sentAt > patienceMs;
    const answer = (outcome: Request['outcome']): void => {
      request.endedAt = loop.elapsed += overheadMs;
      request.outcome = hasLeft() ? 'late' : outcome;
    };
    const waiter = { priority: request.priority, hasLeft, dismiss: () => answer('refused') };

    const handle = (slot?: Slot): void => {
      const finish = (): void => {
        loop.elapsed += cpuAfterMs;
        if (slot) group.leave(slot);
        answer('served');
      };
      loop.elapsed += cpuMs;
      if (dependency) loop.setTimer(EPOCH + dependency(loop.elapsed, random), finish);
      else finish();
    };
    const start = (slot: Slot): void => loop.microtask(() => handle(slot));
    const enter = (): void => {
      const slot = group.tryEnter(workload);
      if (slot) handle(slot);
      else group.wait({ ...waiter, waitedMs: loop.elapsed - readAt, workload, start });
    };
    if (!isProtected) handle();
    else if (shedder.gate.tryPass()) loop.microtask(enter);
    else shedder.gate.wait({ ...waiter, waitedMs: 0, pass: () => loop.microtask(enter) });
  }

  let arrived = 0;
  let accepted: Request | undefined;
  const hasArrived = (): boolean => requests[arrived]?.sentAt <= loop.elapsed;
  /** libuv reads all the sockets that are ready, but accepts one connection, which it reads in the next turn. */
  function poll(): (() => void)[] {
    const ready = accepted ? [accepted] : [];
    if (!scenario.newConnections) while (hasArrived()) ready.push(requests[arrived++]);
    else if ((accepted = hasArrived() ? requests[arrived++] : undefined)) {
      if (isProtected) replicas[0].shedder.gate.noteConnection();
    }
    return ready.map((request) => () => receive(request));
  }

  if (pause) loop.setTimer(EPOCH + pause.at, () => (loop.elapsed += pause.ms));
  const end = scenario.seconds * 1000 + patienceMs;
  while (loop.elapsed < end) {
    loop.turn(poll);
    const wakesAt = accepted ? 0 : min(loop.wakesAt, requests[arrived]?.sentAt ?? end, end);
    loop.elapsed = max(loop.elapsed, wakesAt + TURN_MS);
  }
  return { requests, stats: replicas[0].shedder.stats() };
}
