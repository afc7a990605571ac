import { jest } from '@jest/globals';
import { Logger } from '@nestjs/common';
import { SingleConnection } from '../../libs/limit/src/redis/connection/single-connection.js';
import { breakerRig, DOWN } from '../breakers/rig.js';
import { eventually } from '../support/eventually.js';
import { settle, startSharingKeys, useRedis } from './replicas.js';

const redis = useRedis();
const keysOf = (count: number) => Array.from({ length: count }, (_, index) => `host-${index}`);
let lines: string[];

beforeEach(() => {
  lines = [];
  for (const level of ['log', 'warn'] as const)
    jest.spyOn(Logger.prototype, level).mockImplementation((line) => void lines.push(line));
});
afterEach(() => jest.restoreAllMocks());

describe('the log of a breaker with many keys', () => {
  it('sums up the keys of a force, and of a reset', async () => {
    const { registry, breaker, clock, transitions } = breakerRig('promise', { window: '1h' });
    for (const key of keysOf(900)) await registry.get('api', key).execute(() => 0);
    await breaker.force('open', '1h');
    await breaker.reset();
    await clock.advance('5s');
    expect(lines.filter((line) => line.startsWith('Circuit'))).toHaveLength(6);
    expect(lines.filter((line) => line.endsWith('as did those of 898 more keys'))).toHaveLength(2);
    expect(transitions).toHaveLength(2 * 901);
  });

  it('names ten keys that fail together, and sums up the rest at shutdown', async () => {
    const { runtime, fail } = breakerRig('promise', { minimumCalls: 1 });
    for (const key of keysOf(50)) await fail(1, DOWN, { key });
    expect(lines).toHaveLength(10);
    await runtime.stop();
    expect(lines.slice(10)).toEqual([expect.stringMatching(/to open .* 39 more keys$/)]);
  });
});

it('a reset closes shared keys a hundred at a time, on every replica', async () => {
  const replicas = await startSharingKeys(2, redis);
  const allHaveOpen = (count: number) =>
    eventually(async () => {
      for (const { breaker } of replicas) expect(await breaker.openKeys()).toHaveLength(count);
    });
  await Promise.all(keysOf(350).map((key) => replicas[0].forKey(key).breaker.force('open', '1h')));
  await allHaveOpen(350);
  await settle(replicas);

  const run = Reflect.get(SingleConnection.prototype, 'run');
  let [underWay, most] = [0, 0];
  jest.spyOn(SingleConnection.prototype, 'run').mockImplementation(function (this: SingleConnection, call) {
    most = Math.max(most, ++underWay);
    return run.call(this, call).finally(() => underWay--);
  });
  lines = [];
  await replicas[0].breaker.reset();
  await allHaveOpen(0);
  expect(most).toBeLessThan(120);
  expect(lines.filter((line) => line.startsWith('Circuit'))).toHaveLength(2);
});
