import { deepEqual, equal, match } from 'node:assert/strict';
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { it } from 'node:test';
import { Controller, Get, Inject, Param, UseGuards } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import {
  ClientProxyFactory,
  Ctx,
  GrpcMethod,
  MessagePattern,
  NatsRecordBuilder,
  Payload,
  Transport,
} from '@nestjs/microservices';
import { ExpressAdapter } from '@nestjs/platform-express';
import { FastifyAdapter } from '@nestjs/platform-fastify';
import { WsAdapter } from '@nestjs/platform-ws';
import { SubscribeMessage, WebSocketGateway } from '@nestjs/websockets';
import axios from 'axios';
import { Kafka, logLevel } from 'kafkajs';
import { CircuitBreakers, CurrentRequest, LimitModule, Priority, RateLimit, Throttle } from 'nestjs-limit';
import { protectAxios, protectClient } from 'nestjs-limit/clients';
import { ManualClock } from 'nestjs-limit/testing';
import { firstValueFrom, timeout } from 'rxjs';
import { WebSocket } from 'ws';
import { freePort } from '../../../harness/free-port.js';
import { afterTest, eventually, logged, moduleOf, NEST } from './apps.js';
import { TRANSPORTS } from './transports.js';

const HOST = '127.0.0.1';
const HAS_PACKET_METADATA = !/^nest1[01]/.test(NEST);
const kafka = { brokers: [process.env.KAFKA_BROKER!], logLevel: logLevel.NOTHING };

const SETTINGS = {
  ...TRANSPORTS,
  'MQTT 5': async () => ({
    transport: Transport.MQTT,
    options: { url: process.env.MQTT_URL, protocolVersion: 5 },
  }),
  Kafka: async () => ({
    transport: Transport.KAFKA,
    options: { client: kafka, consumer: { groupId: randomUUID(), maxWaitTimeInMs: 100 } },
  }),
  gRPC: async () => ({
    transport: Transport.GRPC,
    options: { package: 'shop', protoPath: 'test/transports/shop.proto', url: `${HOST}:${await freePort()}` },
  }),
};
const carriesContext = (name: string) =>
  name !== 'MQTT' && (HAS_PACKET_METADATA || !['TCP', 'Redis'].includes(name));

async function start(
  options,
  metadata,
  adapter: any = new ExpressAdapter(),
  prepare = (_app): unknown => undefined,
) {
  const clock = new ManualClock();
  const imports = [LimitModule.forRoot({ clock, trustProxy: 0, ...options })];
  const app = await NestFactory.create(moduleOf({ imports, ...metadata }), adapter, logged().options);
  afterTest(() => app.close());
  await prepare(app);
  await app.listen(0, HOST);
  return { app, clock, url: await app.getUrl() };
}

/** A hybrid app without `inheritAppConfig`, which tells what it knows of a request, or refuses it, or never answers. */
async function startInner(settings?, adapter?) {
  const pattern = randomUUID();
  const seen = { hanging: [] as AbortSignal[], contexts: [] as any[] };
  const textOf = (context) => context.switchToRpc().getData().text ?? context.getArgByIndex(0).params?.text;
  @Controller()
  @UseGuards(Throttle)
  @RateLimit({ rate: '1/min', key: 'global', skipIf: (_, context) => textOf(context) !== 'limited' })
  class Shop {
    constructor(@Inject(CurrentRequest) private readonly request: CurrentRequest) {}

    @Get(':text') route(@Param() note) {
      return this.buy(note);
    }
    @MessagePattern(pattern) message(@Payload() note, @Ctx() context) {
      seen.contexts.push(context);
      return this.buy(note);
    }
    @GrpcMethod() buy({ text }) {
      const { priority, remainingMs, signal } = this.request;
      return text === 'hang'
        ? new Promise(() => seen.hanging.push(signal))
        : { text: `${priority} ${remainingMs}` };
    }
  }
  if (settings?.transport === Transport.KAFKA) await createTopics(pattern, `${pattern}.reply`);
  const options = { propagation: { deadline: '1min', trust: [`${HOST}/32`] } };
  const connect = (app) => settings && (app.connectMicroservice(settings), app.startAllMicroservices());
  return { ...(await start(options, { controllers: [Shop] }, adapter, connect)), pattern, seen };
}

async function createTopics(...topics: string[]) {
  const producer = new Kafka(kafka).producer();
  await producer.connect();
  for (const topic of topics) await producer.send({ topic, messages: [{ value: '{}' }] });
  await producer.disconnect();
}

async function startOuter(ask: (text: string) => unknown, adapter?) {
  @Controller()
  class Outer {
    @Get(':text') @Priority('critical') route(@Param('text') text) {
      return ask(text);
    }
  }
  const options = { propagation: { deadline: '20s' }, breakers: { shop: { internal: true, timeout: '1h' } } };
  const outer = await start(options, { controllers: [Outer] }, adapter);
  const get = (text: string) => fetch(`${outer.url}/${text}`, { headers: { connection: 'close' } });
  return { ...outer, get, breaker: outer.app.get(CircuitBreakers).get('shop') };
}

async function checkChain(outer, inner, expected: RegExp) {
  match((await (await outer.get('see')).json()).text, expected);

  equal((await outer.get('limited')).status, 200);
  const refusal = await outer.get('limited');
  deepEqual([refusal.status, refusal.headers.get('retry-after')], [429, '60']);

  const late = outer.get('hang');
  await eventually(() => inner.seen.hanging.length === 1);
  await outer.clock.advance('20s');
  equal((await late).status, 504);
  await inner.clock.advance('1min');
  equal(inner.seen.hanging[0].aborted, true);
  // Nest 10 leaves a rejection unhandled if it closes while a reply is on its way to RabbitMQ.
  equal((await outer.get('see')).status, 200);
}

for (const [name, settingsOf] of Object.entries(SETTINGS)) {
  void it(`carries a refusal over ${name}, and the context ${carriesContext(name) ? 'too' : 'nowhere'}`, async () => {
    const settings = await settingsOf();
    const inner = await startInner(settings);
    const client: any = ClientProxyFactory.create(settings);
    afterTest(() => client.close());
    client.subscribeToResponseOf?.(inner.pattern);
    const ask = (text) =>
      name === 'gRPC' ? client.getService('Shop').buy({ text }) : client.send(inner.pattern, { text });
    const outer = await startOuter(ask);
    // A server may report that it listens before its broker has its subscriptions.
    if (name !== 'gRPC')
      await eventually(() => firstValueFrom(ask('see').pipe(timeout(5000))), { timeout: 60_000 });
    protectClient(client, outer.breaker);

    await checkChain(outer, inner, carriesContext(name) ? /^critical (1\d|20)\d{3}$/ : /^normal 60000$/);
  });
}

void it("adds to a NATS record's headers, and leaves the app's own object as it was", async () => {
  const settings = await TRANSPORTS.NATS();
  const inner = await startInner(settings);
  const client = ClientProxyFactory.create(settings);
  afterTest(() => client.close());
  const headers = (await import(HAS_PACKET_METADATA ? '@nats-io/transport-node' : 'nats')).headers();
  headers.set('tenant', 'a');
  const outer = await startOuter((text) =>
    client.send(inner.pattern, new NatsRecordBuilder({ text }).setHeaders(headers).build()),
  );
  protectClient(client, outer.breaker);

  deepEqual(await (await outer.get('see')).json(), { text: 'critical 20000' });
  deepEqual([inner.seen.contexts[0].getHeaders().get('tenant'), headers.keys()], ['a', ['tenant']]);
});

for (const Adapter of [ExpressAdapter, FastifyAdapter]) {
  void it(`carries the context and a refusal over HTTP, with axios and the ${Adapter.name}`, async () => {
    const inner = await startInner(undefined, new Adapter());
    const http = axios.create({ baseURL: inner.url, proxy: false, headers: { connection: 'close' } });
    const outer = await startOuter(async (text) => (await http.get(text)).data, new Adapter());
    protectAxios(http, outer.breaker);

    await checkChain(outer, inner, /^critical 20000$/);
  });
}

void it("tells a gateway's client of its deadline", async () => {
  let isHanging = false;
  @WebSocketGateway()
  class Chat {
    @SubscribeMessage('hang') hang() {
      return new Promise(() => (isHanging = true));
    }
  }
  const useWs = (app) => app.useWebSocketAdapter(new WsAdapter(app));
  const { clock, url } = await start(
    { propagation: { deadline: '2s' } },
    { providers: [Chat] },
    undefined,
    useWs,
  );
  const socket = new WebSocket(url.replace('http', 'ws'));
  afterTest(() => socket.terminate());
  await once(socket, 'open');
  socket.send(JSON.stringify({ event: 'hang' }));
  await eventually(() => isHanging);
  const message = once(socket, 'message');
  await clock.advance('2s');

  equal(JSON.parse(String((await message)[0])).data.code, 'CALL_TIMEOUT');
});
