import { describe, expect, it } from '@jest/globals';
import { breakerRig, DOWN, settled, TOUCHY } from '../../../../../test/breakers/rig.js';

/** Callers of whom a share give up after 60 ms, and a dependency whose latency the test sets. */
function crowdRig() {
  const rig = breakerRig('promise', {}, { listens: false });
  const { breaker, clock } = rig;
  let seed = 7;
  const random = () => (seed = (seed * 48_271) % 0x7fffffff) / 0x7fffffff;

  async function offer(seconds: number, perSecond: number, impatient: number, [least, most]: number[]) {
    const work = () =>
      new Promise<void>((resolve) => {
        if (least < Infinity) clock.setTimer(clock.now() + least + random() * (most - least), resolve);
      });
    for (let made = 0; made < seconds * perSecond; made++) {
      breaker.execute(work, { deadline: random() < impatient && 60 }).catch(() => {});
      await clock.advance(1000 / perSecond);
    }
  }
  /** Starts calls all at once, and lets 200 ms pass. */
  async function burst(deadlines: (number | false)[], latencyMs: number) {
    const work = () => new Promise<void>((resolve) => clock.setTimer(clock.now() + latencyMs, resolve));
    for (const deadline of deadlines) breaker.execute(work, { deadline }).catch(() => {});
    for (let step = 0; step < 10; step++) await clock.advance(20);
  }
  return { ...rig, offer, burst };
}
const [HEALTHY, HANGING] = [[20, 200], [Infinity]];

describe('impatient callers', () => {
  it.each([
    [0.8, 50, HEALTHY],
    [0.8, 4, HEALTHY],
    [0.99, 10, HEALTHY],
    [1, 50, HEALTHY],
    [0.9, 40, [100, 100]],
  ])('open nothing at a share of %d and %i calls a second, of %j ms', async (share, perSecond, latency) => {
    const { offer, states } = crowdRig();
    await offer(1000 / perSecond, perSecond, share, latency);
    expect(states()).toEqual([]);
  });

  it('open nothing in a first burst, of which one caller waits for its answer', async () => {
    const { burst, states } = crowdRig();
    await burst([...Array(99).fill(60), false], 100);
    expect(states()).toEqual([]);
  });

  it('open the circuit in a first burst that nobody is left to wait for', async () => {
    const { burst, states } = crowdRig();
    await burst(Array(20).fill(60), 9000);
    expect(states()).toEqual(['open']);
  });

  it('are forgiven an unlucky start by the first answer', async () => {
    const { burst, states, breaker } = crowdRig();
    for (let made = 0; made < 20; made++) await burst([60], made < 12 ? 100 : 20);
    expect([states(), breaker.stats().failures]).toEqual([[], 0]);
  });

  it.each([
    ['no calls', 0, 0],
    ['patient callers', 10, 0],
    ['other impatient callers', 10, 1],
  ])('alone open the circuit of a dependency that hangs, after %s', async (_, seconds, share) => {
    const { offer, states } = crowdRig();
    await offer(seconds, 20, share, HEALTHY);
    await offer(9, 20, 1, HANGING);
    expect(states()[0]).toBe('open');
  });

  it('do not keep it open once the dependency is back', async () => {
    const { offer, states } = crowdRig();
    await offer(5, 20, 0.8, HEALTHY);
    while (states().length === 0) await offer(0.5, 20, 1, HANGING);
    await offer(8, 20, 0.8, HEALTHY);
    expect(states()).toEqual(['open', 'half-open', 'closed']);
  });

  it('let a patient caller probe, where no call has been answered yet', async () => {
    const { offer, states } = crowdRig();
    await offer(2, 40, 1, [100, 100]);
    await offer(8, 40, 0.9, [100, 100]);
    expect(states()).toEqual(['open', 'half-open', 'closed']);
  });

  it('open no breaker further out either, which may still retry', async () => {
    const { clock, registry, call, types } = breakerRig('promise', TOUCHY);
    const patient = call();
    await clock.advance(100);
    await patient.runs[0].succeed();
    const inner = () => registry.get('api', 'inner').execute(() => new Promise(() => {}), { deadline: 10 });
    call({ retry: { attempts: 2, delay: 0 }, onRun: (run) => inner().catch(run.fail) });
    await clock.advance(20);
    await settled();
    expect(types()).toEqual(['success', 'ignored', 'ignored', 'retry', 'ignored', 'ignored']);
  });

  it('are known for what they are when the dependency reports their deadline first', async () => {
    const { clock, call, types } = breakerRig('promise');
    const [patient, early, late] = [call(), call({ deadline: 200 }), call({ deadline: 100 })];
    await clock.advance(99);
    await patient.runs[0].succeed();
    await early.runs[0].fail(DOWN);
    await late.runs[0].fail(DOWN);
    expect([late.result, types()]).toEqual([DOWN, ['success', 'failure', 'ignored']]);
  });
});
