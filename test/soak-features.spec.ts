import { describe, expect, it } from '@jest/globals';
import { checkChain } from '../apps/soak/features/chain.js';
import { checkQuotas } from '../apps/soak/features/quotas.js';
import { checkSharedKeys } from '../apps/soak/features/shared-keys.js';
import { checkShedding } from '../apps/soak/features/shedding.js';
import { checkSlots } from '../apps/soak/features/slots.js';

const calm = { startedAt: 0, faults: [], outages: [], endStates: [], replicas: ['a'], sharesCircuits: true };
const times = (count: number, make: (index: number) => object) =>
  Array.from({ length: count }, (_, index) => make(index));
const request = (from: number, stream: object, answer: object, status = 200) => ({
  replica: 'a',
  stream,
  status,
  body: JSON.stringify(answer),
  from,
  to: from + 1,
});

describe('the check of quotas', () => {
  const calls = (count: number, from: number, degraded = false) =>
    times(count, (index) => request(from + index, { feature: 'quota', customer: 1 }, { degraded }));
  const problems = (used: number, record: object) =>
    checkQuotas({ ...calm, audits: [{ customer: 1, used, from: 20_000, to: 20_001 }], ...record }).problems;
  const redisKilled = { target: 'storage', wipes: true, lastsMs: 3000, from: 2000, to: 5000 };
  const acrossOutage = { requests: [...calls(4, 1000), ...calls(3, 3000, true)], faults: [redisKilled] };

  it('fails on a call that is billed twice, or not at all', () => {
    const record = { requests: calls(5, 1000) };
    expect(problems(5, record)).toEqual([]);
    expect(problems(6, record)).toEqual(['20.0 s: customer 1 was billed for 6 calls, and not 5 to 5']);
    expect(problems(4, record)).toHaveLength(1);
  });

  it('wants what was admitted during an outage, and not what Redis lost', () => {
    expect(problems(3, acrossOutage)).toEqual([]);
    expect(problems(0, acrossOutage)).toHaveLength(1);
    expect(problems(6, acrossOutage)).toHaveLength(1);
  });

  it('wants every call after the crash of a storage that keeps its data', () => {
    const record = { ...acrossOutage, faults: [{ ...redisKilled, wipes: false }] };
    expect(problems(7, record)).toEqual([]);
    expect(problems(3, record)).toEqual(['20.0 s: customer 1 was billed for 3 calls, and not 7 to 7']);
  });

  it('excuses what a killed replica had not handed in', () => {
    const faults = [redisKilled, { replica: 'a', from: 4000, to: 6000 }];
    expect(problems(0, { ...acrossOutage, faults })).toEqual(['No bill could be checked exactly']);
  });

  it('fails when a healthy Redis admits more than the quota', () => {
    expect(problems(16, { requests: calls(16, 1000) })).toEqual([
      '1.0 s: customer 1 got 16 calls, and not 15',
    ]);
  });
});

describe('the check of slots', () => {
  const holds = (count: number, from: number) =>
    times(count, (index) => ({ customer: 1, from: from + index, to: from + 400 }));
  const problems = (record: object, slotsHeld = 0) => {
    const audits = [{ customer: 1, slotsHeld, from: 9000, to: 9001 }];
    return checkSlots({ ...calm, holds: [...holds(3, 1000), ...holds(3, 1400)], audits, ...record }).problems;
  };

  it('fails on one holder too many', () => {
    expect(problems({})).toEqual([]);
    expect(problems({ holds: holds(4, 1000) })).toEqual(['1.0 s: customer 1 held 4 slots']);
  });

  it('fails on a slot that outlives its customer, in Redis or in a replica', () => {
    expect(problems({}, 1)).toEqual(['9.0 s: customer 1 has left, and still holds 1 slots']);
    expect(problems({ endStates: [{ replica: 'a', slotsInUse: 2 }] })).toHaveLength(1);
  });
});

describe('the check of shared keys', () => {
  const webhooks = (count: number, health: string, sent: boolean) =>
    times(count, (index) =>
      request(1000 + 200 * index, { feature: 'webhooks', host: 'h', health }, { sent }),
    );
  const problems = (requests: object[], record = {}) =>
    checkSharedKeys({ ...calm, requests, ...record }).problems;

  it('fails when each replica finds a dead host for itself, unless Redis was unavailable', () => {
    expect(problems(webhooks(8, 'dead', true))).toEqual([]);
    expect(problems(webhooks(15, 'dead', true))).toEqual(['1.0 s: host h was called 15 times while dead']);
    expect(problems(webhooks(15, 'dead', true), { outages: [{ from: 1500, to: 2500 }] })).toEqual([]);
  });

  it('lets each replica find it once where circuits are not shared', () => {
    const alone = { sharesCircuits: false, replicas: ['a', 'b', 'c'] };
    expect(problems(webhooks(24, 'dead', true), alone)).toEqual([]);
    expect(problems(webhooks(25, 'dead', true), alone)).toHaveLength(1);
  });

  it('fails when a host that is well is cut off', () => {
    expect(problems(webhooks(1, 'healthy', false))).toHaveLength(1);
    expect(problems(webhooks(10, 'recovered', false))).toEqual([]);
    expect(problems(webhooks(40, 'recovered', false))).toHaveLength(1);
    expect(problems([], { endStates: [{ replica: 'a', openKeys: ['h'] }] })).toHaveLength(1);
  });
});

describe('the check of load shedding', () => {
  const faults = [{ target: 'load', from: 0, mending: 11_000, to: 11_000 }];
  const critical = { feature: 'reports', priority: 'critical', route: 'GET /report' };
  const normal = { ...critical, priority: 'normal' };
  const served = (count: number) => times(count, (index) => request(6001 + 40 * index, critical, {}));
  const shed = (from: number, stream: object) => request(from, stream, { code: 'OVERLOADED' }, 503);
  const problems = (...requests: object[]) => checkShedding({ ...calm, faults, requests }).problems;

  it('fails on a request that is shed outside a surge, or on another route', () => {
    expect(problems(...served(100), shed(4000, normal))).toEqual([]);
    expect(problems(...served(100), shed(14_000, normal))).toEqual([
      '14.0 s: a shed GET /report, which was in no surge',
    ]);
    expect(problems(...served(100), shed(4000, { route: 'GET /stock' }))).toHaveLength(1);
  });

  it('excuses a replica that has only just got its first requests', () => {
    expect(problems(...served(100), shed(1000, { route: 'GET /stock' }))).toEqual([]);
  });

  it('fails when critical requests are shed, or the pool does too little', () => {
    expect(problems(...served(98), shed(4000, critical), shed(4001, critical))).toEqual([
      'Only 98% of critical requests were served',
    ]);
    expect(problems(...served(50))).toEqual(['Surges were served in time at only 50% of capacity']);
  });
});

describe('the check of the chain', () => {
  const priced = request(1000, { caller: 'patient' }, { timeLeftMs: 1700 });
  const refused = { ...request(1000, { caller: 'greedy' }, { code: 'RATE_LIMITED' }, 429), retryAfter: '30' };
  const givenUp = request(1000, { caller: 'hasty' }, { code: 'CALL_TIMEOUT' }, 504);
  const problems = (more: object[], openings: object[] = []) =>
    checkChain({ requests: [priced, refused, givenUp, ...more], openings }).problems;

  it('fails when a deadline does not cross, or is overrun', () => {
    expect(problems([])).toEqual([]);
    expect(problems([{ ...priced, body: '{"timeLeftMs":1990}' }])).toHaveLength(1);
    expect(problems([{ ...priced, body: '{"timeLeftMs":null}' }])).toHaveLength(1);
    expect(problems([{ ...givenUp, to: 3000 }])).toEqual([
      '1.0 s: on a, a deadline of 100 ms ended after 2.0 s: {"code":"CALL_TIMEOUT"}',
    ]);
  });

  it('fails when a refusal loses its code or its retry time', () => {
    expect(problems([{ ...refused, retryAfter: null }])).toHaveLength(1);
    expect(problems([{ ...refused, body: '{}' }])).toHaveLength(1);
  });

  it("fails when the pricing service's circuit opens, and no other's", () => {
    expect(problems([], [{ replica: 'a', partner: 'payments', at: 5000 }])).toEqual([]);
    expect(problems([], [{ replica: 'a', partner: 'pricing', at: 5000 }])).toEqual([
      '5.0 s: on a, the circuit of a healthy pricing service opened',
    ]);
  });

  it('fails on a run in which nothing was refused', () => {
    expect(checkChain({ requests: [priced, givenUp], openings: [] }).problems).toEqual([
      'No refusal came through the chain',
    ]);
  });
});
