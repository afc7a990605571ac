// Every breaker opens at 50% failures of at least 20 calls in 10 seconds, and then stays open for the run.
import assert from 'node:assert/strict';
import {
  CircuitBreaker,
  CircuitBreakers,
  CircuitOpenException,
  decorateMethod,
  Pace,
  redisStorage,
  startApp,
  startLimiter,
} from '../library.js';
import { traffic } from '../traffic.js';

const OPEN_FOR = 3_600_000;
const ANSWER = 42;
/** A limit that no run can use up. */
const AMPLE = { rate: '1/hour', burst: 1e9, maxWait: '1s' };

const dependency = { runs: 0, healthy: true };

async function work() {
  dependency.runs++;
  if (!dependency.healthy) throw new Error('The dependency is down');
  return ANSWER;
}

async function executing(timeout, call) {
  const app = await startApp({ breakers: { dependency: { timeout } } });
  return { inputs: [app.get(CircuitBreakers).get('dependency')], call };
}

/** Ours by other ways in than `@CircuitBreaker`. */
const ways = {
  retry: ({ timeout }) =>
    executing(timeout, (breaker) => breaker.execute(work, { retry: { attempts: 3, delay: '50ms' } })),

  async pace() {
    class Service {}
    Service.prototype.work = work;
    decorateMethod(Service, 'work', Pace('bench'));
    const app = await startApp({ limits: { bench: AMPLE } }, [Service]);
    return { inputs: [app.get(Service)], call: (service) => service.work() };
  },
};

// Each gives `call(input)`, `refused(error)`, and the inputs to go round.
export const breakers = {
  async 'nestjs-limit'({ timeout, breakers: count = 1, onRedis, redisUrl }) {
    const names = Array.from({ length: count }, (_, i) => `dependency-${i}`);
    const services = names.map((name) => {
      class Service {}
      Service.prototype.work = work;
      decorateMethod(Service, 'work', CircuitBreaker(name));
      return Service;
    });
    const options = {
      breakers: Object.fromEntries(names.map((name) => [name, { timeout, openFor: OPEN_FOR }])),
      storage: onRedis ? await redisStorage(redisUrl) : undefined,
    };
    const app = await startApp(options, services);
    return {
      // Looked up once: an app has a call site for each class, and does not send 200 classes through one.
      inputs: services.map((service) => service.prototype.work.bind(app.get(service))),
      call: (method) => method(),
      refused: (error) => error instanceof CircuitOpenException,
    };
  },

  'a plain execute': ({ timeout }) => executing(timeout, (breaker) => breaker.execute(work)),

  // It runs no work, so each call that it allows counts as a run.
  async 'a bare take'() {
    return {
      inputs: [await startLimiter(AMPLE)],
      call: (limiter) => limiter.take('global'),
      passed: ({ allowed }) => allowed && ++dependency.runs > 0,
    };
  },

  async cockatiel() {
    const { BrokenCircuitError, circuitBreaker, handleAll, SamplingBreaker } = await import('cockatiel');
    const breaker = new SamplingBreaker({ threshold: 0.5, duration: 10_000, minimumRps: 2 });
    return {
      inputs: [circuitBreaker(handleAll, { halfOpenAfter: OPEN_FOR, breaker })],
      call: (policy) => policy.execute(work),
      refused: (error) => error instanceof BrokenCircuitError,
    };
  },

  async opossum({ timeout }) {
    const { default: Opossum } = await import('opossum');
    const fastest = { rollingPercentilesEnabled: false, enableSnapshots: false };
    return {
      inputs: [new Opossum(work, { timeout, volumeThreshold: 20, resetTimeout: OPEN_FOR, ...fastest })],
      call: (breaker) => breaker.fire(),
      refused: (error) => error.code === 'EOPENBREAKER',
    };
  },
};

export async function start(name, load) {
  const setUp = (name === 'nestjs-limit' && ways[load.through]) || breakers[name];
  const { inputs, call, refused, passed = (value) => value === ANSWER } = await setUp(load);
  if (load.open) {
    dependency.healthy = false;
    for (let i = 0; i < 30; i++) await assert.rejects(call(inputs[0]));
    dependency.runs = 0;
  }
  const { turn, counts } = traffic({ call, refused, passed }, inputs, load);

  function check() {
    const expected = load.open ? 0 : counts.calls;
    assert.equal(counts.passes, expected, 'calls answered');
    assert.equal(dependency.runs, expected, 'calls that reached the dependency');
  }

  return { turn, check };
}
