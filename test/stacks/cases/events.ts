import { deepEqual, equal, match } from 'node:assert/strict';
import { randomUUID } from 'node:crypto';
import { it } from 'node:test';
import { Controller, UseGuards, UseInterceptors } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { ClientProxyFactory, EventPattern, MessagePattern, Payload } from '@nestjs/microservices';
import {
  CircuitBreakerInterceptor,
  CircuitBreakers,
  LimitEvents,
  LimitModule,
  RateLimit,
  Throttle,
} from 'nestjs-limit';
import { ManualClock } from 'nestjs-limit/testing';
import { firstValueFrom, timeout } from 'rxjs';
import { afterTest, eventually, logged, moduleOf } from './apps.js';
import { TRANSPORTS } from './transports.js';

const upTo = (count: number) => Array.from({ length: count }, (_, id) => id);

for (const [name, settingsOf] of Object.entries(TRANSPORTS)) {
  void it(`holds events on ${name} for a limit and a circuit, and counts those that shutdown drops`, async () => {
    const [pattern, ping] = [randomUUID(), randomUUID()];
    const handled = { a: [] as number[], b: [] as number[] };
    let arrived = 0;
    const key = (_, context) => (arrived++, context.switchToRpc().getData().tenant);
    @Controller()
    class Mails {
      @EventPattern(pattern)
      @UseGuards(Throttle)
      @RateLimit({ rate: '10/s', key })
      @UseInterceptors(CircuitBreakerInterceptor)
      send(@Payload() { tenant, id }) {
        handled[tenant].push(id);
      }
      @MessagePattern(ping) ping() {
        return 'pong';
      }
    }
    const [clock, settings] = [new ManualClock(), await settingsOf()];
    const { warnings, options } = logged();
    const module = moduleOf({ imports: [LimitModule.forRoot({ clock })], controllers: [Mails] });
    const app = await NestFactory.createMicroservice(module, { ...options, ...settings });
    let closing;
    afterTest(() => (closing ??= app.close()));
    await app.listen();
    const client = ClientProxyFactory.create(settings);
    afterTest(() => client.close());
    // A server may report that it listens before its broker has its subscriptions.
    await eventually(() => firstValueFrom(client.send(ping, {}).pipe(timeout(500))));
    async function emit(tenant: string, ids: number[]) {
      const expected = arrived + ids.length;
      for (const id of ids) client.emit(pattern, { tenant, id });
      await eventually(() => equal(arrived, expected));
    }

    await emit('a', upTo(100));
    await emit('b', upTo(5));
    deepEqual(handled, { a: upTo(10), b: upTo(5) });
    await clock.advance(9000);
    deepEqual(handled.a, upTo(100));

    await app.get(CircuitBreakers).get('Mails.send').force('open', '30s');
    await emit('b', upTo(100).slice(5));
    await clock.advance(29_999);
    deepEqual(handled.b, upTo(5));
    await clock.advance(20_000);
    deepEqual(handled.b, upTo(100));

    const drops: string[] = [];
    app.get(LimitEvents).drops$.subscribe(({ reason }) => drops.push(reason));
    await emit('a', upTo(13));
    await Promise.resolve(client.close());
    await (closing = app.close());
    deepEqual(drops, ['shutdown', 'shutdown', 'shutdown']);
    match(warnings.join(), /closing.*Dropped: 3/);
  });
}
