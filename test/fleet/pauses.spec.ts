import { once } from 'node:events';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import axios from 'axios';
import OpenAI from 'openai';
import { startProxy } from '../support/proxy.js';
import {
  allBecome,
  allReach,
  askingFor,
  recordIn,
  settle,
  skipAhead,
  startReplica,
  startReplicas,
  startSharingKeys,
  statesOf,
  useRedis,
} from './replicas.js';

const MINUTE = 60_000;
const PAUSING = {
  maxRetryAfter: '30 min',
  minimumCalls: 100,
  isFailureResult: (value) => value?.ok === false,
};
const redis = useRedis();

const minutesToWait = async (replica) => Math.round((await replica.retryAfterMs()) / MINUTE);

describe('a provider that says to wait', () => {
  const provider = createServer((_, response) => response.writeHead(429, { 'Retry-After': '600' }).end());
  const url = () => `http://127.0.0.1:${(provider.address() as AddressInfo).port}`;
  beforeAll(() => once(provider.listen(0, '127.0.0.1'), 'listening'));
  afterAll(() => provider.close().closeAllConnections());

  it.each<[string, () => Promise<unknown>]>([
    ['axios', () => axios.get(url(), { proxy: false })],
    ['fetch', () => fetch(url())],
    ['the OpenAI SDK', () => new OpenAI({ baseURL: url(), apiKey: 'none', maxRetries: 0 }).models.list()],
  ])('to one replica, through %s, pauses all of them', async (_, request) => {
    const replicas = await startReplicas(3, redis.url, PAUSING);
    for (const { succeed } of replicas) await succeed(10);
    await replicas[0].call(request);
    expect(await replicas[0].succeed()).toBe('CIRCUIT_OPEN');
    await allBecome(replicas, 'open');
    for (const replica of replicas) {
      expect(replica.events).toEqual(['open retry-after fleet']);
      expect(await minutesToWait(replica)).toBe(10);
    }
  });
});

describe('a pause of the fleet', () => {
  it('lasts no longer than maxRetryAfter, and ends with one probe', async () => {
    const replicas = await startReplicas(3, redis.url, PAUSING);
    await replicas[0].fail(1, askingFor(86_400));
    await allBecome(replicas, 'open');
    expect(await minutesToWait(replicas[1])).toBe(30);

    await skipAhead(redis, replicas, 30 * MINUTE);
    const probe = await replicas[0].hold();
    for (const { succeed } of replicas) expect(await succeed()).toBe('CIRCUIT_OPEN');
    await probe.succeed();
    await allBecome(replicas, 'closed');
  });

  it('is lengthened by calls that were under way elsewhere, and never shortened', async () => {
    const replicas = await startReplicas(3, redis.url, PAUSING);
    const calls = await Promise.all(replicas.map((replica) => replica.hold()));
    const waits: number[] = [];
    for (const [index, minutes] of [5, 20, 2].entries()) {
      await calls[index].fail(askingFor(60 * minutes));
      await settle([replicas[index], ...replicas]);
      waits.push(await minutesToWait(replicas[2]));
    }
    expect(waits).toEqual([5, 20, 20]);
  });

  it('goes on for the delay that its probe brings, in place of openFor', async () => {
    const replicas = await startReplicas(2, redis.url, PAUSING);
    await replicas[0].fail(1, askingFor(60));
    await allBecome(replicas, 'open');
    await skipAhead(redis, replicas, MINUTE);
    await (await replicas[1].hold()).fail(askingFor(300));
    await settle([replicas[1], ...replicas]);
    expect(await Promise.all(replicas.map(minutesToWait))).toEqual([5, 5]);
  });

  it('holds in its own replica while Redis is unavailable, and reaches the others after', async () => {
    const proxy = await startProxy(redis);
    const [cut, other] = [await startReplica(proxy.url, PAUSING), await startReplica(redis.url, PAUSING)];
    proxy.cut();
    await allReach([cut], false);
    await cut.fail(1, askingFor(600));
    expect(statesOf([cut, other])).toEqual(['open', 'closed']);
    proxy.restore();
    await allBecome([other], 'open');
    expect(await minutesToWait(other)).toBe(10);
    await proxy.stop();
  });

  it('is probed by the retry that waited for it, though news of the fleet comes late', async () => {
    const proxy = await startProxy(redis);
    const { breaker } = await startReplica(proxy.url, PAUSING);
    proxy.delayReplies(30);
    const work = ({ attempt }) => (attempt === 1 ? Promise.reject(askingFor(0.4)) : 'fine');
    const result = await breaker.execute(work, { retry: { attempts: 2 } }).catch((error) => error);
    await proxy.stop();
    expect(result).toBe('fine');
  });

  it('is of one key, with sharedKeys', async () => {
    const replicas = await startSharingKeys(2, redis, PAUSING);
    await replicas[0].forKey('eu').fail(1, askingFor(600));
    await allBecome([replicas[1].forKey('eu')], 'open');
    expect(await minutesToWait(replicas[1].forKey('eu'))).toBe(10);
    expect([await replicas[1].forKey('us').succeed(), await replicas[1].succeed()]).toEqual(['ok', 'ok']);
  });

  it('is not made by a breaker that is not shared, nor by a key that is not', async () => {
    const alone = await startReplica(redis.url, { ...PAUSING, shared: false });
    const keyed = (await startReplica(redis.url, PAUSING)).forKey('eu');
    for (const { fail } of [alone, keyed]) await fail(1, askingFor(600));
    expect(statesOf([alone, keyed])).toEqual(['open', 'open']);
    expect(await recordIn(redis)).toBeNull();
  });
});

it("a failure that opens the fleet's circuit is not held for the retry that it asks for", async () => {
  const replicas = await startReplicas(2, redis.url);
  await replicas[0].fail(2);
  await settle(replicas);
  const busy = askingFor(600);
  const call = replicas[1].breaker.execute(() => Promise.reject(busy), { retry: { maxDelay: '10 min' } });
  await expect(call).rejects.toBe(busy);
});
