// Nest 11.2 starts no gateway if its microservices package is loaded before its core.
import '@nestjs/core';
import { deepEqual, equal, match } from 'node:assert/strict';
import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { once } from 'node:events';
import { it } from 'node:test';
import { Controller, Get, NotFoundException, Sse, UseGuards, UseInterceptors } from '@nestjs/common';
import { ClientProxyFactory, Ctx, EventPattern, Transport } from '@nestjs/microservices';
import { WsAdapter } from '@nestjs/platform-ws';
import { SubscribeMessage, WebSocketGateway } from '@nestjs/websockets';
import { CircuitBreaker, LimitEvents, LimitModule, RateLimiters, Throttle } from 'nestjs-limit';
import { defaultIfEmpty, firstValueFrom, identity, NEVER, of, Subject, takeUntil, timer } from 'rxjs';
import WebSocket from 'ws';
import { afterTest, eventually, moduleOf, serve } from './apps.js';

/** An app with one slot. Its handlers run until `finish` is called. */
async function start(prepare?: (app) => unknown) {
  let finish;
  const finished = new Promise((resolve) => (finish = resolve));
  const seen = { started: 0, refusals: 0 };
  const work = () => (seen.started++, finished);

  @Controller()
  @UseGuards(Throttle)
  class Reports {
    @Get() async route() {
      await work();
    }
    @Get('silent') async silent() {
      seen.started++;
      return NEVER;
    }
    @Sse('events') async events() {
      return of('first');
    }
    @Sse('missing') async missing() {
      await sleep(20);
      throw new NotFoundException();
    }
    @EventPattern('event') async event(@Ctx() context) {
      await work();
      context.getChannelRef().ack(context.getMessage());
    }
  }
  @WebSocketGateway()
  @UseGuards(Throttle)
  class Chat {
    @SubscribeMessage('message') async message() {
      await work();
      return { event: 'done' };
    }
  }

  const imports = [LimitModule.forRoot({ limits: { default: { maxConcurrent: 1, key: 'global' } } })];
  const served = await serve(moduleOf({ imports, controllers: [Reports], providers: [Chat] }), (app) => {
    app.useWebSocketAdapter(new WsAdapter(app));
    return prepare?.(app);
  });
  afterTest(finish);
  served.app.get(LimitEvents).refusals$.subscribe(() => seen.refusals++);
  return { ...served, seen, finish };
}

void it('holds a slot while a route runs', async () => {
  const { get, seen, finish } = await start();
  const first = get();
  await eventually(() => seen.started === 1);
  equal(await get(), 429);
  finish();
  equal(await first, 200);
  await eventually(async () => equal(await get(), 200));
});

void it('frees the slot of a silent Observable when its client leaves', async () => {
  const { url, get, seen } = await start();
  const client = new AbortController();
  fetch(`${url}/silent`, { signal: client.signal }).catch(() => {});
  await eventually(() => seen.started === 1);
  equal(await get('/events'), 429);
  client.abort();
  await eventually(async () => match(await (await fetch(`${url}/events`)).text(), /data: first/));
});

void it("leaves an async stream's error its status", async () => {
  const { get } = await start();
  equal(await get('/missing'), 404);
  await eventually(async () => equal(await get('/events'), 200));
});

void it("holds a slot while a gateway's handler runs", async () => {
  const { url, seen, finish } = await start();
  const socket = new WebSocket(url.replace('http', 'ws'));
  afterTest(() => socket.terminate());
  await once(socket, 'open');
  const answers: string[] = [];
  socket.on('message', (text) => answers.push(JSON.parse(text).event));
  const send = () => socket.send(JSON.stringify({ event: 'message' }));

  send();
  await eventually(() => seen.started === 1);
  send();
  await eventually(() => deepEqual(answers, ['exception']));
  finish();
  await eventually(() => answers.length === 2);
  send();
  await eventually(() => deepEqual(answers, ['exception', 'done', 'done']));
});

void it('holds a RabbitMQ event that finds no slot', async () => {
  const options = { urls: [process.env.RABBITMQ_URL!], queue: randomUUID() };
  const { seen, finish } = await start((app) => {
    app.connectMicroservice({ transport: Transport.RMQ, options: { ...options, noAck: false } });
    return app.startAllMicroservices();
  });
  const client = ClientProxyFactory.create({ transport: Transport.RMQ, options });
  afterTest(() => client.close());
  for (const id of [1, 2]) await firstValueFrom(client.emit('event', id), { defaultValue: undefined });

  await eventually(() => seen.refusals > 0);
  equal(seen.started, 1);
  finish();
  await eventually(() => seen.started === 2);
});

void it("refunds a quota when the app gives up on a request that waits for a breaker's slot", async () => {
  let started = 0;
  @Controller()
  @UseGuards(Throttle)
  class Feeds {
    @Get()
    @UseInterceptors({
      intercept: (context, next) =>
        next
          .handle()
          .pipe(context.getArgByIndex(0).query.hurry ? takeUntil(timer(20)) : identity, defaultIfEmpty('')),
    })
    @CircuitBreaker({ returns: 'observable', maxConcurrent: 1, maxQueued: 1 })
    feed() {
      started++;
      return done;
    }
  }
  const done = new Subject();
  const imports = [LimitModule.forRoot({ limits: { default: { rate: '10/month', key: 'global' } } })];
  const { app, get } = await serve(moduleOf({ imports, controllers: [Feeds] }));
  afterTest(() => done.complete());
  const first = get();
  await eventually(() => started === 1);
  await get('?hurry=1');
  done.complete();
  await first;
  const { used } = await app.get(RateLimiters).get('default').peek('global');
  deepEqual({ started, used }, { started: 1, used: 1 });
});
