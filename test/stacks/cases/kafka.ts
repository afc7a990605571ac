import { deepEqual, equal, match } from 'node:assert/strict';
import { randomUUID } from 'node:crypto';
import { describe, it } from 'node:test';
import { Catch, Controller, UseFilters, UseGuards, UseInterceptors } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { Ctx, EventPattern, Payload, Transport } from '@nestjs/microservices';
import { Kafka, logLevel } from 'kafkajs';
import { CircuitBreakerInterceptor, CircuitBreakers, LimitEvents, LimitModule, Throttle } from 'nestjs-limit';
import { of } from 'rxjs';
import { eventually, logged, moduleOf } from './apps.js';

const client = { brokers: [process.env.KAFKA_BROKER!], logLevel: logLevel.NOTHING };
// Nest has one logger for the process, and these tests run side by side.
const { warnings, options } = logged();

@Catch()
class CatchAll {
  catch() {
    return of(null);
  }
}

async function topicOf(ids: number[]) {
  const [topic, producer] = [randomUUID(), new Kafka(client).producer()];
  await producer.connect();
  for (const id of ids)
    await producer.send({ topic, messages: [{ partition: 0, value: JSON.stringify({ id }) }] });
  await producer.disconnect();
  return topic;
}

/** Consumes a topic at this rate. An event above 100 costs more than the limit allows. */
async function consume(
  test,
  topic,
  rate,
  { filters = [] as unknown[], beforeListening = (_app): unknown => undefined } = {},
) {
  const seen = { handled: [] as number[], refusals: 0, crashes: 0, heartbeats: 0 };
  @Controller()
  @UseFilters(...(filters as never[]))
  class Jobs {
    @EventPattern(topic) @UseGuards(Throttle) @UseInterceptors(CircuitBreakerInterceptor) event(
      @Payload() { id },
      @Ctx() context,
    ) {
      const consumer = context.getConsumer();
      if (seen.handled.push(id) > 1) return;
      consumer.on(consumer.events.CRASH, () => seen.crashes++);
      consumer.on(consumer.events.HEARTBEAT, () => seen.heartbeats++);
    }
  }
  const cost = (_, context) => (context.switchToRpc().getData().id > 100 ? 2 : 1);
  const imports = [LimitModule.forRoot({ limits: { default: { rate, burst: 1, key: 'global', cost } } })];
  const app = await NestFactory.createMicroservice(moduleOf({ imports, controllers: [Jobs] }), {
    ...options,
    transport: Transport.KAFKA,
    options: {
      client,
      consumer: { groupId: topic, maxWaitTimeInMs: 100, heartbeatInterval: 500, sessionTimeout: 6000 },
      subscribe: { fromBeginning: true },
    },
  });
  test.after(() => app.close());
  app.get(LimitEvents).refusals$.subscribe(() => seen.refusals++);
  await beforeListening(app);
  await app.listen();
  return { app, seen };
}

void describe('a refused Kafka event', { concurrency: true }, () => {
  void it('runs in its turn, once, and never restarts the consumer', async (test) => {
    const ids = [1, 2, 3, 4, 5, 6, 7, 8, 9];
    const { seen } = await consume(test, await topicOf(ids), '3/s');
    await eventually(() => deepEqual(seen.handled, ids));
    equal(seen.crashes, 0);
  });

  void it('waits for an open circuit', async (test) => {
    let refusals = 0;
    const { seen } = await consume(test, await topicOf([1, 2]), '100/s', {
      async beforeListening(app) {
        await app.init();
        const breaker = app.get(CircuitBreakers).get('Jobs.event');
        await breaker.force('open', '2s');
        // Each refusal is to name a short wait, so the circuit is forced anew for as long as the consumer is joining.
        const forcing = setInterval(() => refusals < 2 && void breaker.force('open', '2s'), 100);
        test.after(() => clearInterval(forcing));
        app.get(LimitEvents).calls$.subscribe(({ type }) => (refusals += Number(type === 'rejected')));
      },
    });
    await eventually(() => deepEqual(seen.handled, [1, 2]));
    deepEqual([refusals > 1, seen.crashes], [true, 0]);
  });

  void it('is skipped with a warning if it can never pass', async (test) => {
    const { seen } = await consume(test, await topicOf([1, 101, 2]), '10/s');
    await eventually(() => deepEqual(seen.handled, [1, 2]));
    match(warnings.join(), /skipped/);
  });

  for (const filters of [[], [CatchAll]]) {
    const name = 'is held with heartbeats, and left to the next consumer when the microservice closes';
    void it(name + (filters.length > 0 ? ', under a catch-all filter' : ''), async (test) => {
      const topic = await topicOf([1, 2]);
      const first = await consume(test, topic, '1/h', { filters });
      await eventually(() => first.seen.heartbeats >= 3);
      equal(first.seen.refusals, 1);
      await first.app.close();

      const next = await consume(test, topic, '1/h', { filters });
      await eventually(() => deepEqual([first.seen.handled, next.seen.handled], [[1], [2]]));
    });
  }
});
