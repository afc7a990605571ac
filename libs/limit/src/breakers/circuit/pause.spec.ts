import { describe, expect, it } from '@jest/globals';
import { breakerRig, DOWN, KINDS, NOT_FOUND } from '../../../../../test/breakers/rig.js';

const PAUSING = { maxRetryAfter: '1 min', openFor: '10s' };
const asking = (headers: object, status = 429) => Object.assign(new Error('Slow down'), { status, headers });
const askingFor = (seconds: number) => asking({ 'retry-after': String(seconds) });
const waitOf = (breaker) => breaker.execute(() => 0).catch((error) => error.retryAfterMs);

describe.each(KINDS)('a failure that carries a delay (%s)', (kind) => {
  it('opens the circuit at once for that long, and one probe follows', async () => {
    const { clock, transitions, call, succeed, fail } = breakerRig(kind, PAUSING);
    await fail(1, askingFor(3));
    await clock.advance(2999);
    expect(await succeed()).toEqual(['CIRCUIT_OPEN']);
    await clock.advance(1);
    const probe = call();
    expect(await succeed()).toEqual(['CIRCUIT_OPEN']);
    await probe.runs[0].succeed();
    expect(transitions.map(({ reason }) => reason)).toEqual(['retry-after', 'probing', 'probe-succeeded']);
  });

  it('pauses only its own key', async () => {
    const { breaker, succeed, fail } = breakerRig(kind, PAUSING);
    await fail(1, askingFor(3), { key: 'a' });
    expect([await succeed(1, { key: 'b' }), await succeed()]).toEqual([['ok'], ['ok']]);
    expect(await breaker.openKeys()).toEqual(['a']);
  });
});

describe('a pause', () => {
  it('is no longer than maxRetryAfter', async () => {
    const { breaker, fail } = breakerRig('promise', PAUSING);
    await fail(1, askingFor(86_400));
    expect(await waitOf(breaker)).toBe(60_000);
  });

  it.each([
    ['by default', {}, askingFor(3)],
    ['for a failure with no delay', PAUSING, DOWN],
    ['for a delay of zero', PAUSING, askingFor(0)],
    ['for an error that blames the request', PAUSING, asking({ 'retry-after': '3' }, NOT_FOUND.status)],
    [
      "for gRPC's word that one call must not be repeated",
      PAUSING,
      asking({ 'grpc-retry-pushback-ms': '-1' }),
    ],
  ])('is not made %s', async (_, fields, error) => {
    const { breaker, fail } = breakerRig('promise', fields);
    await fail(1, error);
    expect(breaker.state).toBe('closed');
  });

  it('is not made under a force', async () => {
    const { breaker, fail } = breakerRig('promise', PAUSING);
    await breaker.force('closed', '1h');
    await fail(1, askingFor(3));
    expect(breaker.state).toBe('closed');
  });

  it('is lengthened by a call that was under way, and never shortened', async () => {
    const { breaker, transitions, call } = breakerRig('promise', PAUSING);
    const waits: number[] = [];
    for (const [{ runs }, seconds] of [5, 20, 2].map((seconds) => [call(), seconds] as const)) {
      await runs[0].fail(askingFor(seconds));
      waits.push(await waitOf(breaker));
    }
    expect(waits).toEqual([5000, 20_000, 20_000]);
    expect(transitions).toHaveLength(1);
  });

  it.each([
    ['its own delay', askingFor(2), 2000],
    ['openFor, if it names none', DOWN, 10_000],
  ])('whose probe fails goes on for %s', async (_, error, waitMs) => {
    const { breaker, clock, fail } = breakerRig('promise', PAUSING);
    await fail(1, askingFor(30));
    await clock.advance('30s');
    await fail(1, error);
    expect(await waitOf(breaker)).toBe(waitMs);
  });

  it('lets the retry of the call that brought it be the probe', async () => {
    const { breaker, clock, call } = breakerRig('promise', PAUSING);
    const caller = call({ retry: { attempts: 2 } });
    await caller.runs[0].fail(askingFor(3));
    await clock.advance('4s');
    await caller.runs[1].succeed();
    expect([caller.result, breaker.state]).toEqual(['ok', 'closed']);
  });
});
