import { expect, it } from '@jest/globals';
import { LoadShedding } from 'nestjs-limit';
import { RedisStorage } from 'nestjs-limit/redis';
import { Shedder } from '../../libs/limit/src/shedding/shedder.js';
import { later, serve } from '../guard/rig.js';
import { startRedis } from '../support/redis.js';
import { ON, until } from './rig.js';

it('an override and its end reach every replica', async () => {
  const redis = await startRedis();
  later(() => redis.stop());
  const start = () =>
    serve(
      {
        ...ON,
        clock: undefined,
        storage: new RedisStorage(redis.url, { namespace: 'shop', timeout: '10s' }),
      },
      {},
    );
  const [{ app: here }, { app: there }] = [await start(), await start()];
  const hasSettings = (settings: object) =>
    until(() => expect(there.get(Shedder).settings).toEqual(settings));

  await here.get(LoadShedding).override({ enabled: false, maxWait: '2s' }, '1min');
  await hasSettings({ enabled: false, maxWait: 2000 });
  await here.get(LoadShedding).restore();
  await hasSettings({ enabled: true, maxWait: 500 });
  await expect(here.get(LoadShedding).override({ maxWait: 0 }, '1min')).rejects.toThrow(
    'from 1 ms to a minute',
  );
});
