import { expect, it } from '@jest/globals';
import { Controller, Get } from '@nestjs/common';
import { CircuitBreakers, LimitEvents, LimitHealth, RateLimit } from 'nestjs-limit';
import { LimitDashboardModule } from 'nestjs-limit/dashboard';
import { inspect } from 'node:util';
import { Runtime } from '../../libs/limit/src/runtime.js';
import { GLOBAL_GUARD, serve } from '../guard/rig.js';
import { watch } from './apps.js';

const SECRET = 'hunter2';

it("keeps clients' keys and errors' messages out of all but the events", async () => {
  @Controller()
  class Api {
    @Get('thrown') @RateLimit('thrown') thrown() {}
    @Get('misread') @RateLimit('misread') misread() {}
    @Get('object') @RateLimit({ rate: '1/h', key: () => ({ token: SECRET }) }) object() {}
  }
  const fail = (key: string) => Promise.reject(new Error(`https://ann:${key}@shop`));
  const limit = { rate: '1/h', key: () => SECRET, trackKeys: true };
  const limits = {
    thrown: { ...limit, lookup: fail },
    misread: { ...limit, lookup: (key) => ({ rate: key, apiKey: key }) },
  };
  const { app, statuses, warnings, errors, clock, port } = await serve(
    { limits, breakers: { hooks: { minimumCalls: 1 } } },
    {
      imports: [LimitDashboardModule.register({ path: 'limits', unprotected: true })],
      controllers: [Api],
      providers: [GLOBAL_GUARD],
    },
  );
  const [told, traced]: unknown[][] = [[], []];
  const { calls$, refusals$ } = app.get(LimitEvents);
  calls$.subscribe((event) => told.push(event));
  refusals$.subscribe((event) => told.push(event));
  refusals$.subscribe(({ key }) => fail(key));
  app.get(Runtime).events.traces.subscribe((event) => traced.push(event));
  const viewer = await watch({ url: `http://127.0.0.1:${port}`, clock } as never);

  for (const path of ['/thrown', '/misread']) expect(await statuses(2, path)).toEqual([200, 429]);
  expect(await statuses(1, '/object')).toEqual([500]);
  const hooks = app.get(CircuitBreakers).get('hooks', SECRET);
  const calling = hooks.execute(() => fail(SECRET), { retry: { attempts: 2, delay: 0 }, fallback() {} });
  await clock.advance(1);
  await calling;

  const shown = [warnings, errors, traced, await app.get(LimitHealth).check(), await viewer.next()];
  viewer.response.destroy();
  expect([warnings.length, errors.length]).toEqual([5, 1]);
  expect(inspect(shown, { depth: null })).not.toContain(SECRET);
  expect(told).toContainEqual(expect.objectContaining({ name: 'thrown', key: SECRET }));
  expect(told).toContainEqual(
    expect.objectContaining({ key: SECRET, error: new Error(`https://ann:${SECRET}@shop`) }),
  );
});
