import { loadIoredis } from '../../libs/limit/src/redis/connection/ioredis.js';
import { readSettings } from '../../libs/limit/src/redis/connection/settings.js';
import { SingleConnection } from '../../libs/limit/src/redis/connection/single-connection.js';
import { eventually } from '../support/eventually.js';
import { startRedis } from '../support/redis.js';
import { forThisTest } from './apps.js';

beforeAll(loadIoredis);

test.each(['+unsubscribe', '-unsubscribe'])(
  'subscriptions come and go on one socket, under %s',
  async (rule) => {
    const redis = await forThisTest(startRedis());
    await redis.call('ACL', 'SETUSER', 'default', rule);
    const connection = new SingleConnection(readSettings(redis.url), '', 20_000, true);
    await forThisTest({ stop: () => connection.close() });
    const heard: string[] = [];
    const listen = (name: string, ...channels: string[]) =>
      new Promise<() => void>((resolve) => {
        const end = connection.pubSub.subscribe(channels, {
          message: (channel, text) => heard.push(`${name} ${channel} ${text}`),
          changed: (outage) => (outage ? heard.push(outage.message) : resolve(end)),
        });
      });
    const channels = async () => (await redis.call('PUBSUB', 'CHANNELS')).sort().join();

    await listen('first', 'a');
    const end = await listen('second', 'a', 'b');
    expect([await redis.call('PUBLISH', 'a', '1'), await redis.call('PUBLISH', 'b', '2')]).toEqual([1, 1]);
    await eventually(() => heard.length === 3);
    end();
    await eventually(async () => (await channels()) === 'a');
    await redis.call('PUBLISH', 'a', '3');

    await eventually(() => expect(heard).toEqual(['first a 1', 'second a 1', 'second b 2', 'first a 3']));
  },
);
