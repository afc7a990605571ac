import 'reflect-metadata';
import { afterAll, beforeAll, describe, expect, it, jest } from '@jest/globals';
import { Controller, Get, HttpException, type ModuleMetadata, type Type } from '@nestjs/common';
import { APP_GUARD, ApplicationConfig } from '@nestjs/core';
import { ExecutionContextHost } from '@nestjs/core/helpers/execution-context-host.js';
import { Test } from '@nestjs/testing';
import type { ThrottlerOptions } from '@nestjs/throttler';
import { readFileSync, writeFileSync } from 'node:fs';
import { IncomingMessage, ServerResponse } from 'node:http';
import type { Socket } from 'node:net';
import fc from 'fast-check';
import { Clock, RateLimit, SkipRateLimit } from 'nestjs-limit';
import { ManualClock } from 'nestjs-limit/testing';
import { compileSamples, loadSamples } from './samples.js';

// The rules of start-up are strictest there.
process.env.NODE_ENV = 'production';

// Throttler `require`s Nest's ES modules, which Jest cannot do, so it is handed the ones that are loaded already.
for (const name of ['@nestjs/common', '@nestjs/core']) {
  const loaded = await import(name);
  jest.doMock(name, () => loaded);
}
const { Throttle, ThrottlerGuard, ThrottlerModule } =
  jest.requireActual<typeof import('@nestjs/throttler')>('@nestjs/throttler');

const MINUTE = 60_000;
const ONE_LIMIT = [{ ttl: MINUTE, limit: 10 }];
const NAMED_LIMITS = [
  { name: 'short', ttl: 1000, limit: 3 },
  { name: 'medium', ttl: 10_000, limit: 20 },
  { name: 'long', ttl: MINUTE, limit: 100 },
];

@Controller()
class Shop {
  @Get('products')
  products() {}

  @Get('orders')
  orders() {}
}

@Controller()
class ShopWithSearch extends Shop {
  @Get('search')
  @Throttle({ short: { limit: 5, ttl: 1000 } })
  @SkipRateLimit('short')
  @RateLimit({ rate: '5/s' })
  search() {}
}

/** The time since the client's last call, and the handler that it calls now. */
type Call = [gapMs: number, handler?: keyof ShopWithSearch];

const clock = new ManualClock(Date.UTC(2030, 0));
const closers: (() => unknown)[] = [];
let samples: string[];
let clients = 0;
const warnings: string[] = [];

beforeAll(async () => {
  samples = await compileSamples('docs/migrating.md');
  // Throttler has no clock of its own.
  jest.spyOn(Date, 'now').mockImplementation(() => clock.now());
});

afterAll(async () => {
  jest.restoreAllMocks();
  for (const close of closers) await close();
});

/** Starts an app, and gives a function that asks its global guard. Without sockets, thousands of calls take a second. */
async function guardOf(controller: Type, metadata: ModuleMetadata) {
  const logger = { log() {}, error() {}, warn: (message) => warnings.push(message) };
  const builder = Test.createTestingModule({ ...metadata, controllers: [controller] });
  const module = await builder.overrideProvider(Clock).useValue(clock).compile();
  const app = await module.createNestApplication({ logger }).init();
  closers.push(() => app.close());
  const [guard] = app.get(ApplicationConfig).getGlobalGuards();

  return async (ip: string, handler: Call[1] = 'products') => {
    const request = Object.assign(new IncomingMessage({ remoteAddress: ip } as Socket), { ip });
    const response = new ServerResponse(request);
    Object.assign(response, { header: (name, value) => response.setHeader(name, value) });
    const context = new ExecutionContextHost([request, response], controller, controller.prototype[handler]);
    try {
      return (await guard.canActivate(context)) as boolean;
    } catch (error) {
      if (error instanceof HttpException && error.getStatus() === 429) return false;
      throw error;
    }
  };
}

/** Gives a function that makes a new client's calls to both apps, and tells which calls each admitted. */
async function sideBySide(throttlers: ThrottlerOptions[], sample: number, controller: Type) {
  const { AppModule } = (await loadSamples([samples[sample]])) as { AppModule: Type };
  const recipe = await guardOf(controller, { imports: [AppModule] });
  const throttler = await guardOf(controller, {
    imports: [ThrottlerModule.forRoot(throttlers)],
    providers: [{ provide: APP_GUARD, useClass: ThrottlerGuard }],
  });
  return async (calls: Call[]) => {
    const ip = `10.0.${++clients >> 8}.${clients & 255}`;
    const admitted = { theirs: [] as boolean[], ours: [] as boolean[] };
    for (const [gapMs, handler] of calls) {
      if (gapMs) await clock.advance(gapMs);
      admitted.theirs.push(await throttler(ip, handler));
      admitted.ours.push(await recipe(ip, handler));
    }
    return admitted;
  };
}

const burst = (count: number, gapMs = 0): Call[] =>
  Array.from({ length: count }, (_, at) => [at ? 0 : gapMs]);
const countOf = (admitted: boolean[]) => admitted.filter(Boolean).length;

/** Clients that want to call at random, and put each call off for just as long as the throttlers demand. */
function clientsAtTheEdgeOf(throttlers: { ttl: number; limit: number }[], length: number) {
  const gaps = fc.oneof({ weight: 6, arbitrary: fc.constant(0) }, fc.nat(999), fc.nat(throttlers[0].ttl));
  const call = fc.tuple(gaps, fc.constantFrom<Call[1]>('products', 'products', 'products', 'orders'));
  return fc.array(call, { minLength: length, maxLength: length }).map((wishes) => {
    const times: Record<string, number[]> = { products: [], orders: [] };
    let now = 0;
    return wishes.map(([gapMs, handler]): Call => {
      const [before, earlier] = [now, times[handler!]];
      now = Math.max(now + gapMs, ...throttlers.map(({ ttl, limit }) => (earlier.at(-limit) ?? -ttl) + ttl));
      earlier.push(now);
      return [now - before, handler];
    });
  });
}

describe('the first recipe, beside the real throttler', () => {
  let run: Awaited<ReturnType<typeof sideBySide>>;
  beforeAll(async () => void (run = await sideBySide(ONE_LIMIT, 0, Shop)));

  it('never refuses a client whom throttler never refuses', async () => {
    const property = fc.asyncProperty(clientsAtTheEdgeOf(ONE_LIMIT, 60), async (calls) => {
      const { theirs, ours } = await run(calls);
      expect([countOf(theirs), countOf(ours)]).toEqual([60, 60]);
    });
    await fc.assert(property, { seed: 19, numRuns: 60 });
  });

  it.each([
    [8, 65_000],
    [10, MINUTE],
  ])('admits %d calls every %d ms', async (count, gapMs) => {
    const { theirs, ours } = await run(Array.from({ length: 15 }, () => burst(count, gapMs)).flat());
    expect([...theirs, ...ours]).not.toContain(false);
  });

  it('stops a flood at 10 whenever it comes, and blocks it for as long as throttler does', async () => {
    const property = fc.asyncProperty(fc.nat(MINUTE), async (startMs) => {
      const { theirs, ours } = await run([...burst(15, startMs), ...burst(5, MINUTE - 1), ...burst(15, 1)]);
      expect(ours).toEqual(theirs);
      expect([countOf(ours.slice(0, 20)), countOf(ours.slice(20))]).toEqual([10, 10]);
    });
    await fc.assert(property, { seed: 19, numRuns: 10 });
  });

  it('is more lenient to a client that keeps pace with the refill, by up to 19 calls in a minute', async () => {
    const steady = Array.from({ length: 9 }, (): Call => [6000]);
    const { theirs, ours } = await run([...burst(10), ...steady, [5999]]);
    expect([countOf(theirs), countOf(ours), ours.at(-1)]).toEqual([10, 19, false]);
  });
});

describe('the recipe for named throttlers, beside the real throttler', () => {
  let run: Awaited<ReturnType<typeof sideBySide>>;
  beforeAll(async () => void (run = await sideBySide(NAMED_LIMITS, 1, ShopWithSearch)));

  it('never refuses a client whom throttler never refuses', async () => {
    const property = fc.asyncProperty(clientsAtTheEdgeOf(NAMED_LIMITS, 200), async (calls) => {
      const { theirs, ours } = await run(calls);
      expect([countOf(theirs), countOf(ours)]).toEqual([200, 200]);
    });
    await fc.assert(property, { seed: 19, numRuns: 10 });
  });

  it.each<[keyof ShopWithSearch, number]>([
    ['products', 3],
    ['search', 5],
  ])('stops a flood on %s at %d', async (handler, count) => {
    const { theirs, ours } = await run(Array.from({ length: 10 }, (): Call => [0, handler]));
    expect([countOf(theirs), countOf(ours)]).toEqual([count, count]);
  });

  it('stops start-up if always is left out, and only then', async () => {
    const careless = samples[1].replace(/js$/, 'careless.js');
    writeFileSync(careless, readFileSync(samples[1], 'utf8').replaceAll('always: true', ''));
    const warningsOf = async (file: string) => {
      const { AppModule } = (await loadSamples([file])) as { AppModule: Type };
      await guardOf(Shop, { imports: [AppModule] });
      return warnings.splice(0);
    };
    expect(await warningsOf(samples[1])).toEqual([]);
    await expect(warningsOf(careless)).rejects.toThrow(/no limit to apply.*always: true/);
  });
});
