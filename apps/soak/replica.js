// The demo and the soak's own routes, telling its parent of its events and of what it holds after a full collection.
import { createHook } from 'node:async_hooks';
import { monitorEventLoopDelay } from 'node:perf_hooks';
import { NestFactory } from '@nestjs/core';
import { Clock, LimitEvents } from 'nestjs-limit';
import { PostgresStorage } from 'nestjs-limit/postgres';
import { AppModule } from '../../build/demo/app.module.js';
import { limitOptions } from '../../build/demo/limit.options.js';
import { startPricing } from '../../build/demo/pricing.server.js';
import { breakers, limits, SoakController } from './routes.js';

Object.assign(limitOptions.limits, limits);
Object.assign(limitOptions.breakers, breakers);
if (process.env.DATABASE_URL)
  limitOptions.environments.production.storage = new PostgresStorage(process.env.DATABASE_URL, {
    namespace: 'orders',
  });

// process.getActiveResourcesInfo() would miss whatever is unref'd.
const live = { Timeout: new Set(), TCPWRAP: new Set() };
createHook({
  init: (id, type) => live[type]?.add(id),
  destroy: (id) => live.Timeout.delete(id) || live.TCPWRAP.delete(id),
}).enable();

const shop = AppModule.register(process.env.PARTNERS_URL, await (await startPricing()).getUrl());
const app = await NestFactory.create({ ...shop, controllers: [...(shop.controllers ?? []), SoakController] });
const { storage$, breakers$ } = app.get(LimitEvents);
storage$.subscribe(({ status }) => process.send({ storage: status }));
breakers$.subscribe(({ name, to }) => to === 'open' && process.send({ opened: name }));
await app.listen(process.env.PORT, '127.0.0.1');

const delays = monitorEventLoopDelay({ resolution: 50 });
delays.enable();

setInterval(() => {
  globalThis.gc();
  const heap = process.memoryUsage().heapUsed / 1e6;
  // The library keeps all of its timers behind one of Node's.
  const timers = live.Timeout.size + app.get(Clock).timers.size;
  process.send({ usage: { heap, timers, sockets: live.TCPWRAP.size }, stallMs: delays.max / 1e6 });
}, 5000);
