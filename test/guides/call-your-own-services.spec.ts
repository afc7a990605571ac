import { expect, it } from '@jest/globals';
import { Test } from '@nestjs/testing';
import { Clock } from 'nestjs-limit';
import { ManualClock } from 'nestjs-limit/testing';
import { dependency, json, REFUSAL } from '../clients/rig.js';
import { HOST, later } from '../guard/rig.js';
import { eventually } from '../support/eventually.js';
import { compileSamples, loadSamples } from './samples.js';

it('the guide passes a refusal on, and undoes a write that outlasts its deadline', async () => {
  const pricing = await dependency(json(429, REFUSAL), json(201, { id: 7 }), () => {}, json(200));
  process.env.PRICING_URL = pricing.url;
  const { imports, ItemsController } = await loadSamples(
    await compileSamples('docs/guides/call-your-own-services.md'),
  );
  const clock = new ManualClock();
  const module = await Test.createTestingModule({ imports, controllers: [ItemsController] })
    .overrideProvider(Clock)
    .useValue(clock)
    .compile();
  const app = module.createNestApplication({ logger: false });
  later(() => app.close());
  await app.listen(0, HOST);
  const url = `${await app.getUrl()}/items/shirt`;

  const refused = await fetch(url);
  expect([refused.status, refused.headers.get('retry-after')]).toEqual([429, '7']);
  const bought = fetch(url, { method: 'POST' });
  await eventually(() => pricing.seen.length === 3);
  await clock.advance('10s');

  expect((await bought).status).toBe(504);
  await eventually(() => pricing.seen.length === 4);
  expect(pricing.seen.slice(2)).toMatchObject([
    { url: '/orders', headers: { 'x-request-timeout-ms': '10000', 'x-request-priority': 'critical' } },
    { method: 'DELETE', url: '/holds/7' },
  ]);
});
