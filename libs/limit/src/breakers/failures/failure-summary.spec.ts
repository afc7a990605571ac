import { afterEach, describe, expect, it, jest } from '@jest/globals';
import { breakerRig, DOWN, dueForProbe, TOUCHY } from '../../../../../test/breakers/rig.js';
import { describeError, log } from '../../log.js';
import { summarize } from './failure-summary.js';

const refusalOf = (breaker): Promise<any> => breaker.execute(() => 0).catch((error) => error);

afterEach(() => void jest.restoreAllMocks());

describe('the cause of a refusal', () => {
  it('is the last failure, a failed probe included, and stays out of the response', async () => {
    const { breaker, fail } = await dueForProbe('promise');
    const secret = new Error('password rejected');
    await fail(1, secret);
    const refusal = await refusalOf(breaker);
    expect(refusal.cause).toBe(secret);
    expect(JSON.stringify([refusal, refusal.getResponse()])).not.toContain('password');
  });

  it('is a bounded copy for a keyed circuit', async () => {
    const { registry, fail } = breakerRig('promise', TOUCHY);
    const heavy = Object.assign(new TypeError('x'.repeat(20_000)), {
      code: 'EBAD',
      response: { status: 502, body: Buffer.alloc(1000) },
    });
    await fail(3, heavy, { key: 'a' });
    const { cause } = await refusalOf(registry.get('api', 'a'));
    expect(cause.message).toBe('x'.repeat(200));
    expect({ ...cause }).toEqual({ name: 'TypeError', code: 'EBAD', status: 502 });
  });

  it('is none under a force', async () => {
    const { breaker, fail } = breakerRig('promise', TOUCHY);
    await fail(3);
    await breaker.force('open', '1h');
    expect((await refusalOf(breaker)).cause).toBeUndefined();
  });

  it('comes with a wait of one second while a probe is out', async () => {
    const { breaker, call } = await dueForProbe('promise');
    call();
    expect(await refusalOf(breaker)).toMatchObject({ retryAfterMs: 1000, cause: DOWN });
  });
});

describe('the log line of an opening', () => {
  it("has neither the key nor the failure's message", async () => {
    const warn = jest.spyOn(log, 'warn');
    await breakerRig('promise', TOUCHY).fail(3, new Error('https://ann:secret@shop'), { key: 'foo' });
    expect(warn.mock.calls).toEqual([
      ["Circuit 'api' for #2c26b46b went from closed to open (failure-rate, instance). Last failure: Error"],
    ]);
  });

  it.each<[unknown, string]>([
    [new TypeError('fetch failed', { cause: { code: 'ECONNREFUSED' } }), 'TypeError, code ECONNREFUSED'],
    [new Response('', { status: 503, statusText: 'Busy' }), 'Error, status 503'],
    [{ name: 'SlowDown', $metadata: { httpStatusCode: 503 } }, 'SlowDown, status 503'],
    [{ code: 14 }, 'Error, code 14'],
    [{ name: 'No user ann@shop', code: 'https://ann:secret@shop' }, 'Error'],
    ['secret', 'Error'],
    [null, 'Error'],
  ])('shows %p as %s', (failure, line) => {
    expect(describeError(summarize(failure))).toBe(line);
  });

  it('survives a failure whose getters throw', () => {
    const hostile = Object.defineProperty({}, 'name', { get: () => JSON.parse('') });
    expect([hostile, summarize(hostile)].map(describeError)).toEqual(['Error', 'Error']);
  });
});
