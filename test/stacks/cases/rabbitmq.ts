import { deepEqual, equal, match, ok } from 'node:assert/strict';
import { randomUUID } from 'node:crypto';
import { it } from 'node:test';
import { Catch, Controller, UseFilters, UseGuards, UseInterceptors } from '@nestjs/common';
import {
  ClientProxyFactory,
  Ctx,
  EventPattern,
  MessagePattern,
  Payload,
  Transport,
} from '@nestjs/microservices';
import { connect } from 'amqplib';
import { CircuitBreakerInterceptor, CircuitBreakers, LimitEvents, LimitModule, Throttle } from 'nestjs-limit';
import { ManualClock } from 'nestjs-limit/testing';
import { EMPTY, firstValueFrom } from 'rxjs';
import { afterTest, eventually, moduleOf, outcomeOf, serve, takeErrors } from './apps.js';

const URL = process.env.RABBITMQ_URL!;
const QUORUM = { 'x-queue-type': 'quorum' };
const MINUTE = 60_000;

@Catch()
class AckFilter {
  catch(_, host) {
    const context = host.switchToRpc().getContext();
    context.getChannelRef().ack(context.getMessage());
    return EMPTY;
  }
}

class AckOnReceipt {
  intercept(host, next) {
    new AckFilter().catch(undefined, host);
    return next.handle();
  }
}

/** An app that takes one message a minute. Its events are numbers, and one above 1,000 costs more than the limit allows. */
async function start({ prefetchCount = 1, rate = '1/min', queueArguments = {} } = {}) {
  const handled: number[] = [];
  /** The events as they were delivered, again or not. */
  const delivered: number[] = [];
  /** The broker closes a channel that settles a delivery twice. */
  const channels = new Set();
  function handle(id, context) {
    handled.push(id);
    context.getChannelRef().ack(context.getMessage());
    return 'done';
  }
  @Controller()
  class Jobs {
    @EventPattern('event') @UseGuards(Throttle) event(@Payload() id, @Ctx() context) {
      handle(id, context);
    }
    @EventPattern('filtered') @UseGuards(Throttle) @UseFilters(AckFilter) filtered(
      @Payload() id,
      @Ctx() context,
    ) {
      handle(id, context);
    }
    @EventPattern('protected') @UseInterceptors(CircuitBreakerInterceptor) protected(
      @Payload() id,
      @Ctx() context,
    ) {
      handle(id, context);
    }
    @EventPattern('early') @UseInterceptors(AckOnReceipt, CircuitBreakerInterceptor) early(@Payload() id) {
      handled.push(id);
    }
    @MessagePattern('request') @UseGuards(Throttle) request(@Payload() id, @Ctx() context) {
      return handle(id, context);
    }
    @MessagePattern('all') async all(@Ctx() context) {
      context.getChannelRef().ackAll();
      // Until the broker has read it, it would also cover whatever is delivered next.
      await context.getChannelRef().checkQueue(queue);
      return 'done';
    }
    @MessagePattern('ping') ping(@Ctx() context) {
      channels.add(context.getChannelRef());
      context.getChannelRef().ack(context.getMessage());
      return 'pong';
    }
  }

  const clock = new ManualClock();
  const cost = (_, context) => {
    const id = context.switchToRpc().getData();
    delivered.push(id);
    return id > 1000 ? 2 : 1;
  };
  const imports = [LimitModule.forRoot({ clock, limits: { default: { rate, key: 'global', cost } } })];
  const queue = randomUUID();
  const settingsOf = (options) => ({
    transport: Transport.RMQ as const,
    options: { urls: [URL], queue, queueOptions: { durable: true, arguments: queueArguments }, ...options },
  });
  const { app, warnings } = await serve(moduleOf({ imports, controllers: [Jobs] }), async (app) => {
    // A second server with the opposite setting, which must not be taken for the first.
    app.connectMicroservice(settingsOf({ queue: `${queue}-other`, noAck: true }));
    const service = Object(app.connectMicroservice(settingsOf({ noAck: false, prefetchCount })));
    await app.startAllMicroservices();
    // Older versions drop a reply's promise, which rejects if the app closes before the broker has confirmed the reply.
    const { channel } = service.serverInstance ?? service.server;
    const send = channel.sendToQueue.bind(channel);
    channel.sendToQueue = (...args) => send(...args).catch(() => {});
  });
  const refusals: unknown[] = [];
  app.get(LimitEvents).refusals$.subscribe((refusal) => refusals.push(refusal));

  const client = ClientProxyFactory.create(settingsOf({}));
  afterTest(() => client.close());
  const emit = async (pattern, ...ids) => {
    for (const id of ids) await firstValueFrom(client.emit(pattern, id), { defaultValue: undefined });
  };
  const ask = (pattern, id = 0) => outcomeOf(firstValueFrom(client.send(pattern, id)));
  /** Lets time pass until the consumer has dealt with all that was sent before. */
  async function drain() {
    let isDone = false;
    void ask('ping').then(() => (isDone = true));
    await eventually(() => clock.advance(1).then(() => isDone));
  }
  return { app, queue, clock, handled, delivered, channels, refusals, warnings, emit, ask, drain };
}

void it('holds a refused event until its retry time has passed', async () => {
  const { clock, handled, refusals, warnings, emit } = await start();
  await emit('event', 1, 2, 3);
  for (const count of [1, 2]) {
    await eventually(() => refusals.length >= count);
    await clock.advance(59_999);
    deepEqual([handled.length, refusals.length], [count, count]);
    await clock.advance(1);
  }
  await eventually(() => deepEqual(handled, [1, 2, 3]));
  deepEqual([refusals.length, warnings], [2, []]);
});

void it('delivers each event of a quorum queue once, however long the backlog', async () => {
  const { clock, handled, delivered, emit } = await start({
    prefetchCount: 10,
    rate: '10/s',
    queueArguments: QUORUM,
  });
  const ids = Array.from({ length: 200 }, (_, id) => id);
  await emit('event', ...ids);
  await eventually(() => clock.advance(1000).then(() => deepEqual(handled, ids)));
  deepEqual(delivered, ids);
});

void it('requeues all that it holds, in order, before the consumer times out', async () => {
  const { clock, handled, delivered, emit } = await start({
    prefetchCount: 5,
    rate: '1/h',
    queueArguments: QUORUM,
  });
  for (const id of [1, 2, 3]) {
    await emit('event', id);
    await eventually(() => delivered.includes(id));
    await clock.advance(9 * MINUTE);
  }
  deepEqual(delivered, [1, 2, 3]);
  await clock.advance(2 * MINUTE);
  await eventually(() => deepEqual(delivered, [1, 2, 3, 2, 3]));
  await eventually(() => clock.advance(10 * MINUTE).then(() => deepEqual(handled, [1, 2, 3])));
});

for (const [type, queueArguments, errors] of [
  ['quorum', QUORUM, 1],
  ['classic', {}, 0],
] as const) {
  void it(`${errors ? 'logs an' : 'logs no'} error for a day's wait in a ${type} queue`, async () => {
    const { clock, refusals, emit } = await start({ rate: '1/day', queueArguments });
    await emit('event', 1, 2);
    await eventually(() => refusals.length === 1);
    await clock.advance(5 * MINUTE);
    equal(takeErrors(/delivery limit of 20.*dead-letter exchange/), errors);
  });
}

void it('lets go of a held event when its channel closes, as the broker delivers it again', async () => {
  const { clock, handled, delivered, channels, emit, drain } = await start({ prefetchCount: 5 });
  await emit('event', 1, 2);
  await drain();
  await eventually(() => delivered.length === 2);
  await [...channels][0].close();
  await clock.advance(5 * MINUTE);
  deepEqual(handled, [1]);
});

void it('holds an event that an open circuit refuses', async () => {
  const { app, clock, handled, emit } = await start();
  const started = clock.now();
  await app.get(CircuitBreakers).get('Jobs.protected').force('open', '1min');
  await emit('protected', 1, 2);
  await eventually(() => clock.advance(2000).then(() => deepEqual(handled, [1, 2])));
  ok(clock.now() - started >= 60_000);
});

void it('answers and settles a refused request', async () => {
  const { handled, ask, drain } = await start();
  deepEqual([await ask('request', 1), await ask('request', 2)], ['done', 'RATE_LIMITED']);
  await drain();
  deepEqual(handled, [1]);
});

void it('rejects an event that can never pass, with a warning', async () => {
  const { handled, refusals, warnings, emit, drain } = await start();
  await emit('event', 1001, 1);
  await drain();
  deepEqual([handled, refusals.length], [[1], 1]);
  match(warnings.join(), /rejected without requeueing/);
  // Nest 12 logs an event's refusal.
  ok(takeErrors(/can ever admit/) <= 1);
});

void it("does not settle again what the app's own filter has settled", async () => {
  const { handled, channels, emit, drain } = await start();
  await drain();
  await emit('filtered', 1001, 1);
  await drain();
  deepEqual([handled, channels.size], [[1], 1]);
});

void it('still runs a held event that ackAll() has settled', async () => {
  const { clock, handled, channels, refusals, emit, ask, drain } = await start({ prefetchCount: 5 });
  await emit('event', 1, 2);
  await eventually(() => refusals.length === 1);
  equal(await ask('all'), 'done');
  await drain();
  await clock.advance(60_000);
  await drain();
  deepEqual([handled, channels.size], [[1, 2], 1]);
});

void it('leaves a held event in its queue when the app closes, though a filter would acknowledge it', async () => {
  const { app, queue, refusals, emit } = await start({ queueArguments: QUORUM });
  await emit('filtered', 1, 2);
  await eventually(() => refusals.length === 1);
  await app.close();
  const connection = await connect(URL);
  afterTest(() => connection.close());
  const channel = await connection.createChannel();
  await eventually(async () => equal((await channel.checkQueue(queue)).messageCount, 1));
});

void it('holds an event that the app acknowledged before the refusal, past any timeout', async () => {
  const { app, clock, handled, channels, emit, drain } = await start();
  await app.get(CircuitBreakers).get('Jobs.early').force('open', '1h');
  await emit('early', 1);
  await drain();
  await clock.advance(60 * MINUTE);
  await drain();
  deepEqual([handled, channels.size], [[1], 1]);
});
