import 'reflect-metadata';
import { afterAll, afterEach, beforeAll, describe, expect, it } from '@jest/globals';
import { Test, type TestingModule } from '@nestjs/testing';
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { RateLimiters } from 'nestjs-limit';
import { startChild } from '../../harness/child.js';
import { eventually } from '../support/eventually.js';
import { startProxy } from '../support/proxy.js';
import { startRedis } from '../support/redis.js';
import { startProvider } from './model-provider.js';
import { compileSamples, loadSamples } from './samples.js';

const LEASE_MS = 5000;

type Replica = Awaited<ReturnType<typeof startReplica>>;
let samples: string[];
let redis: Awaited<ReturnType<typeof startRedis>>;
let link: Awaited<ReturnType<typeof startProxy>>;
let provider: Awaited<ReturnType<typeof startProvider>>;
/** The guide's limits in this process, straight on Redis, to see what Redis holds. */
let observer: TestingModule;
let one: Replica, other: Replica, doomed: Replica;
let customers: string[] = [];

async function startReplica() {
  const child = await startChild(process.execPath, ['test/guides/gateway.js', ...samples], {
    stdio: ['ignore', 'inherit', 'inherit', 'ipc'],
    env: { ...process.env, REDIS_URL: link.url, OPENAI_BASE_URL: provider.url, OPENAI_API_KEY: 'none' },
  });
  const [url] = await Promise.race([once(child, 'message'), once(child, 'exit')]);
  expect(url).toMatch(/^http/);
  return {
    kill: () => child.end(),
    until: (state: { degraded?: boolean; circuit?: string }) =>
      eventually(async () => {
        child.send('state');
        expect((await once(child, 'message'))[0]).toMatchObject(state);
      }),
    /** Resolves at the first word, or with a refusal. */
    chat: (customer: string, { prompt = 'Hi', signal = undefined as AbortSignal | undefined } = {}) =>
      fetch(`${url}/chat`, {
        method: 'POST',
        headers: { 'content-type': 'application/json', 'x-api-key': customer },
        body: JSON.stringify({ prompt }),
        signal,
      }),
  };
}

const limiter = (name: string) => observer.get(RateLimiters).get(name);
const remaining = async (name: string, key = 'global') => (await limiter(name).peek(key)).remaining;
const untilFree = (customer: string, slots: number) =>
  eventually(async () => expect(await remaining('streams', customer)).toBe(slots));
const newCustomer = () => customers[customers.push(randomUUID()) - 1];
const either = (index: number) => (index % 2 ? one : other);
const times = <T>(count: number, make: (index: number) => T) =>
  Array.from({ length: count }, (_, index) => make(index));
const statusesOf = (responses: Response[]) => responses.map(({ status }) => status).sort((a, b) => a - b);

async function expectWholeAnswers(responses: Response[]) {
  provider.finish();
  for (const response of responses) expect(await response.text()).toBe('Hello world');
}

beforeAll(async () => {
  [redis, provider, samples] = await Promise.all([
    startRedis(),
    startProvider(),
    compileSamples('docs/guides/stream-from-a-model.md'),
  ]);
  link = await startProxy(redis);
  process.env.REDIS_URL = redis.url;
  const { limits } = (await loadSamples(samples.slice(0, 1))) as Record<string, any>;
  observer = await Test.createTestingModule({ imports: [limits] }).compile();
  observer.useLogger(false);
  await observer.init();
  // Last, since their link to Redis stands still whenever this process is busy.
  [one, other, doomed] = await Promise.all(times(3, startReplica));
  for (const replica of [one, other, doomed]) await replica.until({ degraded: false });
}, 120_000);

// However a test's streams ended, none may have leaked a slot.
afterEach(async () => {
  provider.finish();
  for (const customer of customers) await untilFree(customer, 3);
  await eventually(async () => expect(await remaining('provider-calls')).toBe(40));
  for (const name of ['provider-requests', 'provider-tokens']) await limiter(name).reset('global');
  customers = [];
  provider.calls.length = 0;
});

afterAll(async () => {
  await Promise.all([one, other, doomed].map((replica) => replica.kill()));
  await observer.close();
  provider.stop();
  await link.stop();
  await redis.stop();
});

describe("a customer of the guide's model gateway", () => {
  it('gets three streams over all replicas, and another once one has ended', async () => {
    const ann = newCustomer();
    const responses = await Promise.all(times(6, (index) => either(index).chat(ann)));
    expect(statusesOf(responses)).toEqual([201, 201, 201, 429, 429, 429]);
    expect(responses.find(({ ok }) => !ok)!.headers.get('retry-after')).toBe('1');
    await expectWholeAnswers([...responses.filter(({ ok }) => ok), await one.chat(newCustomer())]);
    await untilFree(ann, 3);
    await expectWholeAnswers([await one.chat(ann)]);
  });

  it('pays the estimate, and then the real count of tokens', async () => {
    const ann = newCustomer();
    const startedAt = performance.now();
    const expectSpent = async (tokens: number) => {
      const spent = 20_000 - (await remaining('tokens', ann));
      expect(spent).toBeLessThanOrEqual(tokens);
      expect(spent).toBeGreaterThanOrEqual(tokens - (performance.now() - startedAt) / 3);
    };
    const responses = await Promise.all(times(3, () => one.chat(ann)));
    await expectSpent(3 * 2000);
    await expectWholeAnswers(responses);
    await expectSpent(3 * 700);
  });

  it("cancels the provider's stream by hanging up", async () => {
    const hangUp = new AbortController();
    await one.chat(newCustomer(), { signal: hangUp.signal });
    expect(provider.streams.size).toBe(1);
    hangUp.abort();
    await eventually(() => provider.streams.size === 0);
  });

  it('sees a broken connection, and no second attempt, if the provider fails halfway', async () => {
    const response = await one.chat(newCustomer());
    for (const stream of provider.streams) stream.destroy();
    await expect(response.text()).rejects.toThrow('terminated');
    expect(provider.calls).toHaveLength(1);
  });

  it('gets a second attempt before the first word, and pays nothing if both fail', async () => {
    provider.refusals.push([500]);
    await expectWholeAnswers([await one.chat(newCustomer())]);
    const bob = newCustomer();
    provider.refusals.push([500], [500]);
    expect((await one.chat(bob)).status).toBe(502);
    expect(await remaining('tokens', bob)).toBe(20_000);
  });
});

describe('the provider', () => {
  it('gets at most 40 calls at once, at its rate of requests', async () => {
    const startedAt = performance.now();
    const chats = times(44, async (index) => (await either(index).chat(newCustomer())).text());
    await eventually(() => provider.streams.size === 40);
    await sleep(1000); // The rate alone would let the last four through in half of this.
    await eventually(() => (provider.finish(), provider.calls.length === 44));
    expect(new Set(await Promise.all(chats))).toEqual(new Set(['Hello world']));
    expect(Math.max(...provider.calls.map(({ beside }) => beside))).toBe(39);
    for (const [index, { at }] of provider.calls.entries())
      expect(at - startedAt).toBeGreaterThan((index - 20) * 120);
  });

  it('gets no more tokens than it allows', async () => {
    // Eight of these are a minute's tokens, the ninth would wait for 7.5 s, and the tenth for too long.
    const [prompt, hangUp] = ['four'.repeat(24_000), new AbortController()];
    const chats = times(12, (index) => either(index).chat(newCustomer(), { prompt, signal: hangUp.signal }));
    const refusal = await Promise.any(
      chats.map(async (chat) => ((await chat).ok ? Promise.reject(new Error()) : chat)),
    );
    expect(await refusal.json()).toMatchObject({ statusCode: 503, code: 'PACE_EXCEEDED' });
    await eventually(() => provider.calls.length === 8);
    hangUp.abort();
  });

  it('is left alone by every replica for as long as it asks', async () => {
    provider.refusals.push([429, { 'Retry-After': '3' }]);
    expect((await one.chat(newCustomer())).status).toBe(502);
    await other.until({ circuit: 'open' });
    const refusal = await other.chat(newCustomer());
    expect(await refusal.json()).toMatchObject({ statusCode: 503, code: 'CIRCUIT_OPEN' });
    expect(refusal.headers.get('retry-after')).toMatch(/^[123]$/);

    const ann = newCustomer();
    const probe = await eventually(
      async () => {
        const response = await other.chat(ann);
        return response.ok && response;
      },
      { interval: 100 },
    );
    expect(provider.calls[1].at - provider.calls[0].at).toBeGreaterThan(2990);
    // The first word is enough to close the circuit.
    await one.until({ circuit: 'closed' });
    await expectWholeAnswers([probe, await one.chat(ann)]);
  });
});

describe('the slots', () => {
  it('of a killed replica come free, while a live one keeps its own beyond the lease', async () => {
    const ann = newCustomer();
    const survivor = await one.chat(ann);
    const startedAt = performance.now();
    await Promise.all([doomed.chat(ann), doomed.chat(ann)]);
    await doomed.kill();
    expect((await other.chat(ann)).status).toBe(429);

    await untilFree(ann, 2);
    await sleep(LEASE_MS + 200 - (performance.now() - startedAt));
    const responses = await Promise.all(times(3, () => other.chat(ann)));
    expect(statusesOf(responses)).toEqual([201, 201, 429]);
    await expectWholeAnswers([survivor, ...responses.filter(({ ok }) => ok)]);
  });

  it.each<[string, () => unknown, () => unknown]>([
    ['freezes', () => redis.freeze(), () => redis.thaw()],
    ['is cut off', () => link.cut(), () => link.restore()],
    ['crashes and comes back empty', () => redis.kill(), () => redis.restart()],
  ])('are exact again after Redis %s, and no stream is broken', async (_, fail, mend) => {
    const [ann, bob, eve] = times(3, newCustomer);
    const endsMeanwhile = await one.chat(eve);
    const [evesStream] = provider.streams;
    const before = [await one.chat(ann), await other.chat(ann)];

    await fail();
    evesStream.end();
    await endsMeanwhile.text();
    const during = await Promise.all(times(4, () => one.chat(bob)));
    expect(statusesOf(during)).toEqual([201, 201, 201, 429]);
    await mend();
    for (const replica of [one, other]) await replica.until({ degraded: false });

    await Promise.all([untilFree(ann, 1), untilFree(bob, 0), untilFree(eve, 3)]);
    await eventually(async () => expect(await remaining('provider-calls')).toBe(35));
    expect((await other.chat(bob)).status).toBe(429);
    await expectWholeAnswers([...before, ...during.filter(({ ok }) => ok)]);
  });
});
