import { describe, expect, it } from '@jest/globals';
import {
  checkAdmissions,
  checkAnswers,
  checkCircuits,
  checkGrowth,
  checkOutages,
} from '../apps/soak/checks.js';

const bot = { route: 'POST /orders', isBot: true };
const shopper = { route: 'POST /orders', partner: 'payments' };
const request = (from: number, fields = {}) => ({
  replica: 'a',
  stream: bot,
  status: 201,
  from,
  to: from + 1,
  ...fields,
});
const redisFrozen = { target: 'storage', lastsMs: 4000, from: 2000, mending: 6000, to: 6001 };

describe('the check of answers', () => {
  const problems = (fields, faults = [] as object[]) =>
    checkAnswers({ requests: [request(1000, fields)], faults }).problems;
  const killed = (replica) => [{ replica, from: 1000, to: 3000 }];
  const lost = { status: undefined, error: 'no answer' };

  it('fails on a 500, and on a 429 for anyone but the bot', () => {
    expect(problems({ status: 500, body: 'oops' })).toEqual(['1.0 s: POST /orders on a got 500 oops']);
    expect(problems({ status: 429, stream: shopper })).toHaveLength(1);
    expect(problems({ status: 429 })).toEqual([]);
  });

  it('excuses a lost request only if its own replica was killed', () => {
    expect(problems(lost, killed('b'))).toEqual(['1.0 s: POST /orders on a got no answer']);
    expect(problems(lost, killed('a'))).toEqual([]);
  });
});

describe('the check of admissions', () => {
  /** All that a full bucket gives in `seconds`: twenty at once, then five a second. */
  const drain = (from: number, seconds: number, replica = 'a') =>
    Array.from({ length: 20 + 5 * seconds }, (_, i) =>
      request(from + Math.max(0, i - 19) * 200, { replica }),
    );
  const problems = (requests, record = {}) =>
    checkAdmissions({ requests, faults: [], outages: [], durationMs: 4000, ...record }).problems;
  const outage = (replica) => ({ replica, from: 2000, to: 6200 });

  it('fails on one admission too many', () => {
    expect(problems(drain(100, 4))).toEqual([]);
    expect(problems([...drain(100, 4), request(500)])).toEqual([
      '0.1 s: the storage admitted 41 of 40 allowed',
    ]);
  });

  it('allows one more bucket for each replica in an outage, and for Redis after a fault', () => {
    const requests = [...drain(100, 1), ...drain(2100, 3), ...drain(2100, 3, 'b'), ...drain(6300, 1)];
    const record = { faults: [redisFrozen], outages: [outage('a'), outage('b')] };
    expect(problems(requests, record)).toEqual([]);
    expect(problems([...requests, request(3000)], record)).toEqual([
      '2.1 s: a replica alone admitted 36 of 35 allowed',
    ]);
    expect(problems(requests, { ...record, outages: [outage('a')] })).toEqual([
      '0.1 s: the storage admitted 60 of 45 allowed',
    ]);
  });

  it('fails when the bot is starved', () => {
    expect(problems([request(100)])).toEqual(['The bot was admitted only 1 times of 20 due']);
  });
});

it('the check of outages fails on one that outlasts its cause, or goes on with none', () => {
  const problems = (from, to) =>
    checkOutages({ faults: [redisFrozen], outages: [{ replica: 'a', from, to }] }).problems;
  expect(problems(2200, 9000)).toEqual([]);
  expect(problems(2200, 12_000)).toEqual(['2.2 s: a stayed off a healthy storage for 6.0 s']);
  expect(problems(7000, 13_000)).toHaveLength(1);
});

it('the check of circuits fails on one that does not open, or does not close', () => {
  const faults = [{ target: 'partner', name: 'payments down', partner: 'payments', from: 1000, to: 9000 }];
  const opened = [{ replica: 'a', partner: 'payments', at: 5000 }];
  const problems = (openings, status) => {
    const requests = [request(12_000, { stream: shopper, body: JSON.stringify({ status }) })];
    return checkCircuits({ requests, faults, openings, replicas: ['a'] }).problems;
  };
  expect(problems(opened, 'paid')).toEqual([]);
  expect(problems([], 'paid')).toEqual([expect.stringContaining('did not open')]);
  expect(problems(opened, 'deferred')).toEqual([expect.stringContaining('did not close')]);
});

describe('the check of growth', () => {
  const problems = (resource, valueAt) => {
    const samples = Array.from({ length: 40 }, (_, i) => ({
      heap: 30,
      timers: 5,
      sockets: 5,
      [resource]: valueAt(i),
    }));
    return checkGrowth({ samples }).problems;
  };

  it.each(['heap', 'timers', 'sockets'])('fails on a steady rise in %s, but not on peaks', (resource) => {
    expect(problems(resource, (i) => i)).toEqual([expect.stringContaining('grew from 10 to 30')]);
    expect(problems(resource, (i) => (i % 2) * i)).toEqual([]);
  });

  it('fails when the samples do not arrive', () => {
    expect(checkGrowth({ samples: [] }).problems).toHaveLength(1);
  });
});
