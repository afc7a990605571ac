import { exec } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { promisify } from 'node:util';
import { expect, it } from '@jest/globals';
import { Logger } from '@nestjs/common';
import { Test } from '@nestjs/testing';
import { Clock, LimitEvents } from 'nestjs-limit';
import { ManualClock } from 'nestjs-limit/testing';
import { AppModule } from '../apps/demo/src/app.module.js';
import { startPartners } from '../apps/demo/src/partners.server.js';
import { startPricing } from '../apps/demo/src/pricing.server.js';
import { accountsTour, chainTour, overloadTour, tour } from '../apps/demo/src/tour.js';
import { later } from './guard/rig.js';

const OUTPUT = `\
{"shipping":"quoted"} 200
{"shipping":"quoted"} 200
{"shipping":"quoted"} 200
{"statusCode":429,"code":"RATE_LIMITED","message":"Too many requests","retryAfter":20} 429
payments is down
{"order":1,"status":"deferred","reason":"CALL_FAILED"} 201
{"order":2,"status":"deferred","reason":"CALL_FAILED"} 201
{"order":3,"status":"deferred","reason":"CALL_FAILED"} 201
{"order":4,"status":"deferred","reason":"CIRCUIT_OPEN"} 201
{"order":5,"status":"deferred","reason":"CIRCUIT_OPEN"} 201
payments is healthy
{"order":6,"status":"paid"} 201
{"order":7,"status":"paid"} 201
`;

/** Gives each line to a real shell, except that `sleep` moves the app's clock. */
async function follow(lines: string, clock?: ManualClock): Promise<string> {
  let output = '';
  for (const line of lines.split('\n').filter(Boolean)) {
    if (line.startsWith('sleep ')) await clock!.advance(`${line.slice('sleep '.length)}s`);
    else output += (await promisify(exec)(line, { env: { PATH: process.env.PATH } })).stdout;
  }
  return output;
}

async function start(clock: Clock) {
  const partners = await startPartners(0);
  later(() => partners.stop());
  Logger.overrideLogger(false);
  const pricing = await startPricing();
  later(() => pricing.close());
  const shop = AppModule.register(partners.url, await pricing.getUrl());
  const module = await Test.createTestingModule({ imports: [shop] })
    .overrideProvider(Clock)
    .useValue(clock)
    .compile();
  const app = module.createNestApplication({ logger: false });
  later(() => app.close());
  await app.listen(0, '127.0.0.1');
  return { app, shop: await app.getUrl(), partners: partners.url };
}

it("the demo's curl tour shows a 429, the fallback, and the circuit opening and closing", async () => {
  const clock = new ManualClock();
  const { app, shop, partners } = await start(clock);
  const states: string[] = [];
  app.get(LimitEvents).breakers$.subscribe(({ name, to }) => states.push(`${name} ${to}`));

  expect(await follow(tour(shop, partners), clock)).toBe(OUTPUT);
  expect(states).toEqual(['payments open', 'payments half-open', 'payments closed']);
});

it("its accounts show a plan's quota, the usage page and a stream's slots", async () => {
  const { shop } = await start(new ManualClock());
  expect((await follow(accountsTour(shop))).split('\n')).toEqual([
    '{"exported":true} 201',
    '{"exported":true} 201',
    expect.stringMatching(/RATE_LIMITED.* 429$/),
    expect.stringMatching(/^{"used":2,"limit":2,"daysLeft":\d+} 200$/),
    '200',
    '200',
    '429',
    '',
  ]);
});

it('its prices show a deadline and a refusal crossing to a second service', async () => {
  // The shop's time stands still, so it is the second service that meets the deadline.
  const { shop } = await start(new ManualClock());
  expect((await follow(chainTour(shop))).split('\n')).toEqual([
    ...Array(2).fill(expect.stringMatching(/^{"item":"shirt","price":19.95,"timeLeftMs":\d{1,3}} 200$/)),
    expect.stringMatching(/RATE_LIMITED.*"retryAfter":\d+} 429$/),
    expect.stringMatching(/CALL_TIMEOUT.* 504$/),
    '',
  ]);
});

it('its search serves some of a flood, and refuses the rest', async () => {
  const { shop } = await start(new Clock());
  expect(await follow(overloadTour(shop))).toMatch(/^ *\d+ 200\n *\d+ 503\n$/);
});

it('the README shows the same tour', () => {
  expect(readFileSync('README.md', 'utf8')).toContain(tour('http://127.0.0.1:3000', 'http://127.0.0.1:3001'));
});
