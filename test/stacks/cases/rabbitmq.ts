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
import { afterTest, eventually, moduleOf, NEST, outcomeOf, serve } from './apps.js';

const URL = process.env.RABBITMQ_URL!;
const SHOWS_SETTINGS = !['nest10-lowest', 'nest10', 'nest11-lowest'].includes(NEST);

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

/** An app that takes one message a minute. Its events are numbers, and one above 100 costs more than the limit allows. */
async function start({
  noAck = false,
  prefetchCount = 1,
  extras = SHOWS_SETTINGS ? {} : ({ noAck } as object),
} = {}) {
  const handled: number[] = [];
  /** The broker closes a channel that settles a delivery twice. */
  const channels = new Set();
  function handle(id, context) {
    handled.push(id);
    if (!noAck) context.getChannelRef().ack(context.getMessage());
    return 'done';
  }
  @Controller()
  class Jobs {
    @EventPattern('event', extras) @UseGuards(Throttle) event(@Payload() id, @Ctx() context) {
      handle(id, context);
    }
    @EventPattern('filtered', extras) @UseGuards(Throttle) @UseFilters(AckFilter) filtered(
      @Payload() id,
      @Ctx() context,
    ) {
      handle(id, context);
    }
    @EventPattern('protected', extras) @UseInterceptors(CircuitBreakerInterceptor) protected(
      @Payload() id,
      @Ctx() context,
    ) {
      handle(id, context);
    }
    @EventPattern('early', extras) @UseInterceptors(AckOnReceipt, CircuitBreakerInterceptor) early() {}
    @MessagePattern('request', extras) @UseGuards(Throttle) request(@Payload() id, @Ctx() context) {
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
      if (!noAck) context.getChannelRef().ack(context.getMessage());
      return 'pong';
    }
  }

  const clock = new ManualClock();
  const cost = (_, context) => (context.switchToRpc().getData() > 100 ? 2 : 1);
  const imports = [
    LimitModule.forRoot({ clock, limits: { default: { rate: '1/min', key: 'global', cost } } }),
  ];
  const queue = randomUUID();
  const settingsOf = (options) => ({
    transport: Transport.RMQ as const,
    options: { urls: [URL], queue, ...options },
  });
  const { app, warnings } = await serve(moduleOf({ imports, controllers: [Jobs] }), (app) => {
    // A second server with the opposite setting, which must not be taken for the first.
    app.connectMicroservice(settingsOf({ queue: `${queue}-other`, noAck: !noAck }));
    app.connectMicroservice(settingsOf({ noAck, prefetchCount }));
    return app.startAllMicroservices();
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
  return { app, queue, clock, handled, channels, refusals, warnings, emit, ask, drain };
}

void it('requeues a refused event once its retry time has passed', async () => {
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

void it('requeues an event that an open circuit refuses', async () => {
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
  await emit('event', 101, 1);
  await drain();
  deepEqual([handled, refusals.length], [[1], 1]);
  match(warnings.join(), /rejected without requeueing/);
});

void it("does not settle again what the app's own filter has settled", async () => {
  const { clock, handled, emit, drain } = await start();
  await emit('filtered', 1, 2);
  await drain();
  await clock.advance(60_000);
  await emit('filtered', 3);
  await drain();
  deepEqual(handled, [1, 3]);
});

void it('does not settle again what ackAll() has settled', async () => {
  const { clock, channels, refusals, emit, ask, drain } = await start({ prefetchCount: 5 });
  await emit('event', 1, 2);
  await eventually(() => refusals.length === 1);
  equal(await ask('all'), 'done');
  await drain();
  await clock.advance(60_000);
  await drain();
  equal(channels.size, 1);
});

void it('leaves a held event in its queue when the app closes', async () => {
  const { app, queue, refusals, emit } = await start();
  await emit('event', 1, 2);
  await eventually(() => refusals.length === 1);
  await app.close();
  const connection = await connect(URL);
  afterTest(() => connection.close());
  const channel = await connection.createChannel();
  await eventually(async () => equal((await channel.checkQueue(queue)).messageCount, 1));
});

void it('drops a refused event under noAck: true, with one warning', async () => {
  const { clock, handled, warnings, emit, drain } = await start({ noAck: true });
  await emit('event', 1, 2, 3);
  await drain();
  await clock.advance(60_000);
  await drain();
  deepEqual([handled, warnings.length], [[1], 1]);
  match(warnings[0], /dropped.*noAck: false/);
});

if (SHOWS_SETTINGS) {
  void it('does not settle again what the app acknowledged before the refusal', async () => {
    const { app, clock, channels, warnings, emit, drain } = await start();
    await app.get(CircuitBreakers).get('Jobs.early').force('open', '1min');
    await drain();
    await emit('early', 1);
    await drain();
    await clock.advance(60_000);
    await drain();
    equal(channels.size, 1);
    match(warnings.join(), /dropped if the app has acknowledged them/);
  });
} else {
  void it("says what to set where Nest does not show the server's settings", async () => {
    const { warnings, emit } = await start({ extras: {} });
    await emit('event', 1, 2);
    await eventually(() => match(warnings.join(), /@EventPattern\('name', \{ noAck: false \}\)/));
  });
}
