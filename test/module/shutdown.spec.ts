import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { Controller, Get, UseGuards } from '@nestjs/common';
import { LimitEvents, LimitModule, RateLimiters, Throttle } from 'nestjs-limit';
import { ManualClock } from 'nestjs-limit/testing';
import { count, firstValueFrom, merge } from 'rxjs';
import { eventually } from '../support/eventually.js';
import { startRedis } from '../support/redis.js';
import { startApp } from './apps.js';

describe('a process whose app closes with an open circuit and three waiting calls', () => {
  const REPORT = { circuit: 'open', hoursReserved: 4, waiters: Array(3).fill('SHUTTING_DOWN') };

  async function run(...args) {
    const options = { timeout: 25_000, killSignal: 'SIGKILL' } as const;
    const output = await promisify(execFile)(
      process.execPath,
      ['test/module/closing-app.js', ...args],
      options,
    );
    expect(output.stderr).toBe('');
    return JSON.parse(output.stdout);
  }

  it('rejects all three, and ends by itself within a second', async () => {
    expect(await run()).toEqual(REPORT);
  });

  it("does so on Redis too, hands their places in the queue back, and leaves the app's own client open", async () => {
    const server = await startRedis();
    try {
      expect(await run(server.url)).toEqual({ ...REPORT, ownClient: 'PONG' });
      const keys: string[] = await server.call('KEYS', '*api*a');
      expect(keys).toHaveLength(1);
      expect(Math.round((await server.call('TTL', keys[0])) / 3600)).toBe(1);
    } finally {
      await server.stop();
    }
  });
});

describe('closing an app', () => {
  @Controller()
  @UseGuards(Throttle)
  class Orders {
    @Get()
    list() {}
  }

  async function start() {
    const clock = new ManualClock();
    const imports = [LimitModule.forRoot({ clock, limits: { default: { rate: '1/h', queue: 5 } } })];
    const started = await startApp({ imports, controllers: [Orders] });
    return { ...started, clock, limiter: started.app.get(RateLimiters).get('default') };
  }

  it('answers a request that the guard holds, so that the server can close, and leaves no timer', async () => {
    const { app, get, limiter, clock } = await start();
    await get();
    const held = get();
    await eventually(async () => (await limiter.peek('127.0.0.1')).resetAfterMs === 7_200_000);
    await app.close();
    expect([await held, clock.pendingTimers]).toEqual([503, 0]);
  });

  it.each(['onModuleDestroy', 'beforeApplicationShutdown', 'onApplicationShutdown'])(
    "lets the app's %s wait for a moment, but not for minutes",
    async (hook) => {
      const outcomes: unknown[] = [];
      const useFactory = (limiters: RateLimiters) => ({
        async [hook]() {
          for (const name of ['short', 'long']) {
            const waits = [1, 2].map(() => limiters.get(name).acquire('a'));
            outcomes.push(
              await Promise.all(waits).then(
                () => 'waited',
                ({ code }) => code,
              ),
            );
          }
        },
      });
      const limits = { short: { rate: '20/s', burst: 1 }, long: { rate: '1/h' } };
      const { app } = await startApp({
        imports: [LimitModule.forRoot({ limits })],
        providers: [{ provide: 'hooks', inject: [RateLimiters], useFactory }],
      });
      await app.close();
      expect(outcomes).toEqual(['waited', 'SHUTTING_DOWN']);
    },
  );

  it('completes the event streams', async () => {
    const { app } = await start();
    const { breakers$, calls$, refusals$, storage$ } = app.get(LimitEvents);
    const events = firstValueFrom(merge(breakers$, calls$, refusals$, storage$).pipe(count()));
    await app.close();
    expect(await events).toBe(0);
  });

  it('leaves a late caller limited, but never waiting', async () => {
    const { app, limiter } = await start();
    await app.close();
    expect(await limiter.acquire('a')).toBe(0);
    await expect(limiter.acquire('a')).rejects.toMatchObject({ code: 'SHUTTING_DOWN' });
  });
});
