import { Logger } from '@nestjs/common';
import { SharedStorage } from 'nestjs-limit/storage';
import { mapBackend } from './map-backend.js';
import { UnreliableFleet } from './unreliable.js';

Logger.overrideLogger(false);

test('the usage of keys that the outbox has no room for goes to the app at once', async () => {
  const fleet = new UnreliableFleet(
    () => new SharedStorage(mapBackend(), { namespace: 'orders' }),
    Date.now(),
  );
  const { limiter, link } = await fleet.start({ limit: { rate: '10/month' } });
  link.setUp(false);

  for (let key = 0; key <= 100_000; key++) await limiter().take(key, { cost: 2 });

  expect(fleet.unsent).toMatchObject([{ name: 'limit', key: '100000', amount: 2 }]);
  await fleet.stop();
  expect(fleet.unsent).toHaveLength(100_001);
}, 120_000);
