import { describe, expect, it, jest } from '@jest/globals';
import fc from 'fast-check';
import { EventHub } from '../events.js';
import { RateLimitException } from '../exceptions.js';
import { log } from '../log.js';
import { ManualClock } from '../testing/manual-clock.js';
import { Backlog } from './backlog.js';
import { passInOrder } from './stay.js';
import { Passage, type Step } from './step.js';

const warn = jest.spyOn(log, 'warn').mockImplementation(() => {});
const keysOf = (keys: Record<string, string>) =>
  Object.entries(keys).map(([policy, key]) => ({ kind: 'limit' as const, policy, key }));

function start() {
  const clock = new ManualClock();
  const backlog = new Backlog(clock, new EventHub());
  const passageOf = (bytes = 1) =>
    new Passage({ handler: () => 'Jobs.job', data: undefined, custody: undefined, bytes: () => bytes });
  const refusal = new RateLimitException('tenant', 1000);
  /** Gives whether an event that is always refused is held. */
  const offer = (keys: Record<string, string>, bytes?: number): boolean => {
    const { size } = backlog.held;
    const decide = () => {
      throw refusal;
    };
    void passInOrder(backlog, passageOf(bytes), { keys: keysOf(keys), decide, undo() {} });
    return backlog.held.size > size;
  };
  const after = (ms: number) => new Promise<void>((resolve) => clock.setTimer(clock.now() + ms, resolve));
  return { clock, backlog, passageOf, offer, after };
}

const countOf = (times: number, action: (i: number) => boolean) =>
  Array.from({ length: times }, (_, i) => action(i)).filter(Boolean).length;

describe('the backlog', () => {
  it('holds 10,000 events of one key, leaves room for others, and logs the drops in two lines', async () => {
    const { backlog, offer } = start();
    warn.mockClear();
    expect(countOf(10_100, () => offer({ tenant: 'a', all: 'global' }))).toBe(10_000);
    expect(offer({ tenant: 'b', all: 'global' })).toBe(true);

    await backlog.stop();
    expect(backlog.drops.counts).toMatchObject({ full: 100, shutdown: 10_001 });
    expect(warn.mock.calls.map(([line]) => line.split('Dropped: ')[1])).toEqual(['1', '99', '10001']);
  });

  it('holds 32 MiB of one key, 48 of a client with many lanes, and 64 in all', () => {
    const fill = (keysFor: (i: number) => Record<string, string>) => {
      const { offer } = start();
      return countOf(100, (i) => offer(keysFor(i), 2 ** 20));
    };
    expect(fill(() => ({ tenant: 'a' }))).toBe(32);
    expect(fill((i) => ({ tenant: 'a', user: `u${i}` }))).toBe(48);
    expect(fill((i) => ({ tenant: `t${i}` }))).toBe(63);
  });

  it('decides many events at once while none is refused, and again soon after a refusal', async () => {
    const { clock, backlog, passageOf, after } = start();
    let [passed, refusals] = [0, 1];
    const decide = async () => {
      await after(1);
      if (refusals-- > 0) throw new RateLimitException('all', 1);
    };
    const step = { keys: keysOf({ all: 'global' }), decide, undo() {} };
    for (let i = 0; i < 500; i++) void passInOrder(backlog, passageOf(), step).then(() => passed++);

    await clock.advance(20);
    expect(passed).toBe(500);
  });

  it('runs every event once, in order for each key, with one charge, whatever is refused when', async () => {
    const events = fc.array(fc.record({ key: fc.constantFrom('a', 'b', 'c'), gapMs: fc.nat(3) }), {
      maxLength: 25,
    });
    const answers = fc.array(fc.record({ by: fc.constantFrom('', '', 'tenant', 'all'), ms: fc.nat(3) }), {
      maxLength: 60,
      size: 'max',
    });
    const property = fc.asyncProperty(
      events,
      answers,
      fc.array(fc.boolean()),
      async (sent, replies, opens) => {
        const { clock, backlog, passageOf, after } = start();
        const [script, circuit] = [[...replies], [...opens]];
        const ran: number[] = [];
        const charges = sent.map(() => 0);
        async function send(key: string, id: number) {
          const guard: Step = {
            keys: keysOf({ tenant: key, all: 'global' }),
            decide() {
              const { by = '', ms = 0 } = script.pop() ?? {};
              const answer = () => {
                if (by) throw new RateLimitException(by, 2);
                charges[id]++;
              };
              return ms > 0 ? after(ms).then(answer) : answer();
            },
            undo: () => charges[id]--,
          };
          const breaker: Step = {
            keys: [{ kind: 'breaker', policy: 'db' }],
            decide() {
              if (circuit.pop()) throw new RateLimitException('db', 2);
              ran.push(id);
            },
          };
          const passage = passageOf();
          await passInOrder(backlog, passage, guard);
          await passInOrder(backlog, passage, breaker);
        }
        let at = 0;
        sent.forEach(({ key, gapMs }, id) => void after((at += gapMs)).then(() => send(key, id)));
        await clock.advance(10_000);

        for (const key of 'abc') {
          const own = (id: number) => sent[id].key === key;
          expect(ran.filter(own)).toEqual([...sent.keys()].filter(own));
        }
        expect(charges).toEqual(sent.map(() => 1));
        expect([backlog.lanes.size, backlog.lines.size, backlog.held.size]).toEqual([0, 0, 0]);
      },
    );
    await fc.assert(property, { seed: 1, numRuns: 150 });
  });
});
