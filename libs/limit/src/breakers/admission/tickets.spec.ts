import { describe, expect, it } from '@jest/globals';
import {
  breakerRig,
  type Caller,
  DOWN,
  dueForProbe,
  KINDS,
  settled,
  TOUCHY,
} from '../../../../../test/breakers/rig.js';
import { sleep } from '../../../../../test/support/sleep.js';

const errorOf = ({ endings }: Caller) => (endings[0] as { error: any }).error;

describe.each(KINDS)('a refusal by the circuit (%s)', (kind) => {
  it('has the last failure as its cause, which no client is sent', async () => {
    const { fail, call } = breakerRig(kind, TOUCHY);
    const last = Object.assign(new Error('Down'), { password: 'secret' });
    await fail(2);
    await fail(1, last);
    const caller = call();
    await settled();
    const refusal = errorOf(caller);
    expect(refusal.cause).toBe(last);
    expect(JSON.stringify([refusal.getResponse(), refusal, { ...refusal }])).not.toContain('secret');
  });

  it('asks for a second while the probe is out', async () => {
    const { call } = await dueForProbe(kind);
    const [, refused] = [call(), call()];
    await settled();
    expect(errorOf(refused)).toMatchObject({ code: 'CIRCUIT_OPEN', retryAfterMs: 1000, cause: DOWN });
  });
});

describe.each(KINDS)('a probe that waits (%s)', (kind) => {
  it.each([undefined, 'host'])(
    'gets through a pace that is longer than its lease, with key %s',
    async (key) => {
      const { clock, call, fail, runtime, registry } = breakerRig(kind, { ...TOUCHY, timeout: '1s' });
      await fail(3, DOWN, { key });
      await clock.advance('10s');
      const pace = ({ signal }) => sleep(runtime, 7300, signal);
      const callers: Caller[] = [];
      for (let second = 0; second < 8; second++) {
        callers.push(call({ key, pace }));
        await clock.advance('1s');
      }
      await callers[0].runs[0].succeed();
      expect(callers.map(({ result }) => result)).toEqual(['ok', ...Array(7).fill('CIRCUIT_OPEN')]);
      expect([registry.get('api', key).state, clock.pendingTimers]).toEqual(['closed', 0]);
    },
  );

  it('has its slot for the whole of its timeout afterwards', async () => {
    const { clock, call, runtime, succeed, breaker } = await dueForProbe(kind, { timeout: '9s' });
    const probe = call({ pace: ({ signal }) => sleep(runtime, 4000, signal) });
    await clock.advance(12_999);
    expect(await succeed()).toEqual(['CIRCUIT_OPEN']);
    await probe.runs[0].succeed();
    expect(breaker.state).toBe('closed');
  });

  it('loses its slot a second after its timeout in the queue of a bulkhead', async () => {
    const { clock, call, fail, breaker } = breakerRig(kind, { ...TOUCHY, timeout: '2s', maxQueued: 5 });
    call({ timeout: 0 });
    await fail(3);
    await breaker.override({ maxConcurrent: 1 }, '1h');
    await clock.advance('10s');
    call({ pace: () => undefined });
    await clock.advance(2999);
    const refused = call();
    await clock.advance(1);
    const admitted = call();
    await settled();
    expect([refused.result, admitted.result]).toEqual(['CIRCUIT_OPEN', 'pending']);
  });

  it('gives its slot to the next call if it is aborted', async () => {
    const { call, runtime, succeed, clock } = await dueForProbe(kind);
    const controller = new AbortController();
    call({ signal: controller.signal, pace: ({ signal }) => sleep(runtime, 4000, signal) });
    controller.abort();
    expect([await succeed(), clock.pendingTimers]).toEqual([['ok'], 0]);
  });
});
