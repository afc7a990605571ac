// The real control loop, on a model of Node's event loop in virtual time, under seeded Poisson traffic.
import { AdaptiveLimit, type Slot } from '../../libs/limit/src/adaptive/adaptive-limit.js';
import { SHEDDING_DEFAULTS } from '../../libs/limit/src/config/module-schema.js';
import { Runtime } from '../../libs/limit/src/runtime.js';
import { ClientShares } from '../../libs/limit/src/shedding/client-shares.js';
import type { EventLoop } from '../../libs/limit/src/shedding/event-loop-gate.js';
import type { PriorityLevel } from '../../libs/limit/src/context/request-context.js';
import type { Waiter } from '../../libs/limit/src/shedding/request-queue.js';
import { Shedder } from '../../libs/limit/src/shedding/shedder.js';
import { MemoryStorage } from '../../libs/limit/src/storage/memory-storage.js';
import { Clock } from '../../libs/limit/src/time/clock.js';

export type Random = () => number;
/** A number that may change with time, or by chance. */
export type Varying = number | ((now: number, random: Random) => number);
/** Gives the time at which a call made now is answered. */
export type Dependency = (now: number, random: Random) => number;
/** A step of a handler: a call to a dependency, or so many milliseconds of CPU time. */
export type Step = Dependency | number;

/** Requests of one kind. */
export interface Stream {
  perSecond?: Varying;
  /** So many requests at each of these times. */
  bursts?: { size: number; at: number[] };
  steps: Step[];
  /** Streams with the same name for it share a route. The default is the stream's own name. */
  route?: string;
  /** Spreads the requests over so many routes, a few of them busy and most quiet. */
  routes?: number;
  group?: string;
  /** Spreads the requests over so many clients of its own. By default all streams come from one address. */
  clients?: number;
  /** Each request is an outer service's, which makes so many calls in a row and fails with the first that does. */
  calls?: number;
  /** By default a tenth are critical, and the rest normal. */
  priority?: PriorityLevel;
}

export interface Scenario {
  seconds: number;
  streams: Record<string, Stream>;
  /** When an answer is too late. */
  patienceMs: number;
  /** Whether clients stay connected beyond their patience. */
  neverHangUp?: boolean;
  /** How often a client repeats a refused request at once. */
  retries?: number;
  /** `'auto'` is a breaker's adaptive limit, which has no queue and does not see clients leave. */
  protection?: 'shedding' | 'auto' | 'none';
  /** They share the dependencies, and also the CPU, so give them no costly handlers. */
  replicas?: number;
  /** The last replica gets no requests before this time. */
  lastJoinsAt?: number;
  /** The CPU time to read a request, middleware included. */
  readMs?: number;
  newConnections?: boolean;
  maxWaitMs?: number;
  /** The process runs for only so many milliseconds of every hundred. */
  quota?: Varying;
  pauses?: { ms: number; at: number[] };
}

export interface Request {
  stream: string;
  route: string;
  client: string;
  priority: PriorityLevel;
  sentAt: number;
  tries: number;
  answeredCalls: number;
  /** One that has none was still running at the end. */
  outcome?: 'served' | 'refused' | 'late';
  endedAt?: number;
}

// Jest makes each read of a global slow.
const { cos, exp, floor, log, max, min, sqrt, PI } = Math;

const TURN_MS = 0.01;
const WRITE_MS = 0.03;
/** Not a round time, as dips go by the wall clock. */
const EPOCH = 1_700_000_001_234;

const valueOf = (value: Varying, now: number, random: Random): number =>
  typeof value === 'number' ? value : value(now, random);

export const step =
  (before: Varying, at: number, after: Varying): Varying =>
  (now, random) =>
    valueOf(now < at ? before : after, now, random);

export const ramp =
  (before: number, from: number, to: number, after: number): Varying =>
  (now) =>
    before + (after - before) * min(1, max(0, (now - from) / (to - from)));

export const exponential =
  (meanMs: number): Varying =>
  (_, random) =>
    -meanMs * log(1 - random());

/** Log-normal, with that mean. */
export const around =
  (meanMs: Varying, sigma = 0.3): Varying =>
  (now, random) =>
    valueOf(meanMs, now, random) *
    exp(sigma * sqrt(-2 * log(1 - random())) * cos(2 * PI * random()) - sigma ** 2 / 2);

/** Serves any number of calls at once. */
export const unbounded =
  (latencyMs: Varying): Dependency =>
  (now, random) =>
    now + valueOf(latencyMs, now, random);

/** Answers that share of the calls in a millisecond. */
export const cached =
  (hitShare: Varying, dependency: Dependency): Dependency =>
  (now, random) =>
    random() < valueOf(hitShare, now, random) ? now + 1 : dependency(now, random);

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

/** A clock, and the phases of an event loop. */
class VirtualLoop extends Clock implements EventLoop {
  elapsed = 0;
  private immediates: (() => void)[] = [];
  private readonly microtasks: (() => void)[] = [];
  private readonly ticks: (() => void)[] = [];

  constructor(private readonly quotaAt: (now: number) => number) {
    super();
  }

  override now = (): number => EPOCH + this.elapsed;
  immediate = (callback: () => void): void => void this.immediates.push(callback);
  microtask = (callback: () => void): void => void this.microtasks.push(callback);
  afterMicrotasks = (callback: () => void): void => void this.ticks.push(callback);
  protected override arm(): void {}

  /** When there is next something to do, sockets aside. */
  get wakesAt(): number {
    return this.immediates.length > 0 ? 0 : (this.timers.first?.dueAt ?? Infinity) - EPOCH;
  }

  spend(cpuMs: number): void {
    const quota = this.quotaAt(this.elapsed);
    const period = floor(this.elapsed / 100);
    const used = min(this.elapsed - 100 * period, quota) + cpuMs;
    this.elapsed = max(this.elapsed, 100 * (period + floor(used / quota)) + (used % quota));
  }

  turn(poll: () => (() => void)[]): void {
    this.spend(TURN_MS);
    const now = this.now();
    for (let timer = this.timers.first; timer && timer.dueAt <= now; timer = this.timers.first) {
      this.timers.remove(timer);
      this.run(timer.callback);
    }
    for (const callback of poll()) this.run(callback);
    for (const callback of this.immediates.splice(0)) this.run(callback);
  }

  private run(first: () => void): void {
    let task: (() => void) | undefined = first;
    for (; task; task = this.microtasks.shift() ?? this.ticks.shift()) task();
  }
}

function trafficOf({ streams, seconds }: Scenario, random: Random): Request[] {
  const requests: Request[] = [];
  for (const [
    stream,
    { perSecond = 0, bursts, route = stream, routes = 1, clients, priority },
  ] of Object.entries(streams)) {
    const send = (sentAt: number) =>
      requests.push({
        stream,
        sentAt,
        route: `${route} ${floor(routes * random() ** 2)}`,
        client: clients ? `${stream} ${floor(clients * random())}` : '',
        priority: priority ?? (random() < 0.1 ? 'critical' : 'normal'),
        tries: 0,
        answeredCalls: 0,
      });
    for (let at = 0; at < seconds * 1000;) {
      const rate = valueOf(perSecond, at, random);
      if (rate > 0) send(at);
      at += rate > 0 ? (-1000 * log(1 - random())) / rate : 10;
    }
    for (const at of bursts?.at ?? []) for (let i = 0; i < bursts!.size; i++) send(at + i / 50);
  }
  return requests.sort((a, b) => a.sentAt - b.sentAt);
}

/** The values of a function, each made when it is first asked for. */
function memo<T>(make: (key: string, request: Request) => T) {
  const made = new Map<string, T>();
  return (key: string, request: Request): T => made.get(key) ?? made.set(key, make(key, request)).get(key)!;
}

export function simulate(scenario: Scenario, seed = 1) {
  const { streams, patienceMs, readMs = 0.05, protection = 'shedding', retries = 0, quota = 100 } = scenario;
  const random = seeded(seed);
  const loop = new VirtualLoop((now) => valueOf(quota, now, random));
  const requests = trafficOf(scenario, random);
  const replicas = Array.from({ length: scenario.replicas ?? 1 }, () => {
    const shedder = new Shedder(
      new Runtime(true, loop, new MemoryStorage()),
      { maxWait: scenario.maxWaitMs ?? SHEDDING_DEFAULTS.maxWait },
      loop,
    );
    const routeOf = memo((_, request) => {
      const group = shedder.group(streams[request.stream].group);
      return { group, workload: group.limit.addWorkload() };
    });
    return { shedder, routeOf, clients: new ClientShares(seed) };
  });
  const bulkhead = new AdaptiveLimit(loop);
  const breakerCalls = bulkhead.addWorkload();
  const repeats: Request[] = [];

  function receive(request: Request): void {
    const serving = replicas.length - Number(loop.elapsed < (scenario.lastJoinsAt ?? 0));
    const { shedder, routeOf, clients } = replicas[floor(random() * serving)];
    const { group, workload } = routeOf(request.route, request);
    const { steps, calls = 1 } = streams[request.stream];
    const isLate = (): boolean => loop.elapsed - request.sentAt > patienceMs;
    const isAbandoned = (): boolean => !scenario.neverHangUp && isLate();
    loop.spend(readMs);

    function answer(outcome: Request['outcome']): void {
      loop.spend(WRITE_MS);
      if (outcome === 'refused' && !isLate() && request.tries++ < retries) return void repeats.push(request);
      if (outcome === 'served' && !isLate() && ++request.answeredCalls < calls)
        return void repeats.push(request);
      request.endedAt = loop.elapsed;
      request.outcome = isAbandoned() || (outcome === 'served' && isLate()) ? 'late' : outcome;
    }

    function handle(leave?: () => void, from = 0): void {
      for (let i = from; i < steps.length; i++) {
        const next = steps[i];
        if (typeof next === 'number') loop.spend(next);
        else return void loop.setTimer(EPOCH + next(loop.elapsed, random), () => handle(leave, i + 1));
      }
      leave?.();
      answer('served');
    }

    if (protection === 'none') return handle();
    if (protection === 'auto') {
      const slot = bulkhead.tryEnter(breakerCalls);
      return slot ? handle(() => bulkhead.leave(slot, 'answered')) : answer('refused');
    }

    const since = loop.now();
    let weight: number | undefined;
    const waiter = (admit?: (slot: Slot) => void): Waiter => ({
      priority: request.priority,
      isLaterCall: request.answeredCalls > 0,
      weight: (weight ??= clients.count(request.client, loop.now())),
      workload,
      at: since,
      isAbandoned,
      resume: (passage, slot) => (passage === 'admitted' ? admit!(slot!) : answer('refused')),
    });
    const start = (slot: Slot): void =>
      loop.microtask(() => handle(() => group.leave(slot, isAbandoned() ? 'late' : 'answered')));
    const enter = (): void => {
      if (isAbandoned()) return answer('late');
      const slot = group.tryEnter(workload);
      if (slot) start(slot);
      else group.wait(waiter(start));
    };
    // Odd seeds stand for routes whose priority is known before the body is read.
    if (seed % 2 === 1 && shedder.refusals.reason && shedder.turnAway(waiter(), group, workload))
      answer('refused');
    else if (shedder.gate.tryPass()) enter();
    else shedder.gate.wait(waiter(() => loop.microtask(enter)));
  }

  let arrived = 0;
  let accepted: Request | undefined;
  const hasArrived = (): boolean => requests[arrived]?.sentAt <= loop.elapsed;
  /** libuv reads all the sockets that are ready, but accepts one connection, which it reads in the next turn. */
  function poll(): (() => void)[] {
    const ready = [...(accepted ? [accepted] : []), ...repeats.splice(0)];
    if (!scenario.newConnections) while (hasArrived()) ready.push(requests[arrived++]);
    else if ((accepted = hasArrived() ? requests[arrived++] : undefined)) {
      if (protection === 'shedding') replicas[0].shedder.gate.noteConnection();
    }
    return ready.map((request) => () => receive(request));
  }

  const { pauses } = scenario;
  for (const at of pauses?.at ?? []) loop.setTimer(EPOCH + at, () => (loop.elapsed += pauses!.ms));
  const end = scenario.seconds * 1000 + patienceMs;
  while (loop.elapsed < end) {
    loop.turn(poll);
    const wakesAt =
      accepted || repeats.length > 0 ? 0 : min(loop.wakesAt, requests[arrived]?.sentAt ?? end, end);
    loop.elapsed = max(loop.elapsed, wakesAt);
  }
  return { requests, stats: replicas[0].shedder.stats() };
}
