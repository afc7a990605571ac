import { credentials, loadPackageDefinition } from '@grpc/grpc-js';
import { loadSync } from '@grpc/proto-loader';
import { describe, expect, it } from '@jest/globals';
import { ApolloDriver } from '@nestjs/apollo';
import { Controller, ParseUUIDPipe, UseGuards } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import {
  Args,
  Field,
  GraphQLModule,
  Mutation,
  ObjectType,
  Query,
  ResolveField,
  Resolver,
  Subscription,
} from '@nestjs/graphql';
import { MercuriusDriver } from '@nestjs/mercurius';
import { GrpcMethod, GrpcStreamCall, Transport } from '@nestjs/microservices';
import { WsAdapter } from '@nestjs/platform-ws';
import { SubscribeMessage, WebSocketGateway } from '@nestjs/websockets';
import { createClient } from 'graphql-ws';
import { EventEmitter, on, once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { RateLimiters, Throttle } from 'nestjs-limit';
import { BehaviorSubject, NEVER } from 'rxjs';
import { WebSocket } from 'ws';
import type { LimiterRegistry } from '../../libs/limit/src/limits/limiter-registry.js';
import { assemble, HOST, later, serve } from '../guard/rig.js';
import { eventually } from '../support/eventually.js';
import { freePort } from '../support/redis.js';

const limits = { default: { maxConcurrent: 1, key: 'global' as const } };

function watch(app) {
  const used = async () => (await app.get(RateLimiters).get('default').peek('global')).used;
  return { used, freed: () => eventually(async () => (await used()) === 0) };
}

describe.each([
  ['Apollo', 'Express', { driver: ApolloDriver, subscriptions: { 'graphql-ws': true }, playground: false }],
  ['Mercurius', 'Fastify', { driver: MercuriusDriver, subscription: true }],
] as const)('a slot under %s', (_, platform, driver) => {
  const source = new EventEmitter();

  @ObjectType()
  class Story {
    @Field(() => String) id!: string;
  }

  @Resolver(() => Story)
  @UseGuards(Throttle)
  class News {
    @Query(() => Story) story() {
      return { id: '1' };
    }
    @Mutation(() => String) @UseGuards({ canActivate: () => sleep(5, true) }) guarded() {
      return 'done';
    }
    @Mutation(() => String) async add() {
      return 'added';
    }
    @Mutation(() => String, { nullable: true })
    remove(@Args('id', { type: () => String }, ParseUUIDPipe) id: string) {
      return id;
    }
    @ResolveField(() => String) title() {
      return 'title';
    }
    @Subscription(() => String, { resolve: ([text]) => text }) news() {
      return on(source, 'news');
    }
  }

  const start = (fields = {}) =>
    serve(
      { limits },
      {
        platform,
        providers: [News],
        imports: [GraphQLModule.forRoot<any>({ ...driver, ...fields, autoSchemaFile: true })],
      },
    );

  it.each(['unsubscribes', 'drops its socket'])(
    'is held by a subscription until its client %s',
    async (how) => {
      const { app, port, post } = await start();
      const { used, freed } = watch(app);
      const client = createClient({
        url: `ws://${HOST}:${port}/graphql`,
        webSocketImpl: WebSocket,
        retryAttempts: 0,
        lazy: false,
        onNonLazyError() {},
      });
      later(() => client.terminate());
      const heard: unknown[] = [];
      const unsubscribe = client.subscribe(
        { query: 'subscription { news }' },
        { next: ({ data }) => heard.push(data), error() {}, complete() {} },
      );
      await eventually(() => (source.emit('news', 'first'), heard.length > 0));

      expect([heard[0], await used()]).toEqual([{ news: 'first' }, 1]);
      expect((await post('/graphql', { query: '{ story { id } }' })).body.errors).toHaveLength(1);
      if (how === 'unsubscribes') unsubscribe();
      else client.terminate();
      await freed();
      await eventually(() => source.listenerCount('news') === 0);
      expect((await post('/graphql', { query: '{ story { id } }' })).body).toEqual({
        data: { story: { id: '1' } },
      });
      await freed();
    },
  );

  it('is freed by a field when its resolver ends', async () => {
    const { post } = await start({ fieldResolverEnhancers: ['guards', 'interceptors'] });
    const ask = async (query) => (await post('/graphql', { query })).body;
    expect(await ask('mutation { a: add b: add }')).toEqual({ data: { a: 'added', b: 'added' } });
    expect(await ask('{ story { title } }')).toEqual({ data: { story: { title: 'title' } } });
  });

  it('counts as one decision, though it is taken again behind a slow guard', async () => {
    const { post, app } = await start();
    expect((await post('/graphql', { query: 'mutation { guarded }' })).body.data).toEqual({
      guarded: 'done',
    });
    expect(app.get<LimiterRegistry>(RateLimiters).snapshots()[0].decisions.allowed).toBe(1);
  });

  it('is freed by a field whose arguments a pipe refuses', async () => {
    const { post } = await start();
    const { body } = await post('/graphql', { query: 'mutation { remove(id: "none") add }' });
    expect(body.data).toEqual({ remove: null, add: 'added' });
  });

  it('brings a warning on a field resolver that has guards and no interceptors', async () => {
    const { warnings } = await start({ fieldResolverEnhancers: ['guards'] });
    expect(warnings).toEqual([
      expect.stringMatching(/'News.title'.*Add 'interceptors' to fieldResolverEnhancers/),
    ]);
  });
});

describe('a slot under gRPC', () => {
  const protoPath = fileURLToPath(new URL('shop.proto', import.meta.url));

  async function start() {
    const notes = new BehaviorSubject({ text: 'first' });
    const ends: (() => void)[] = [() => notes.complete()];

    @Controller()
    @UseGuards(Throttle)
    class Shop {
      @GrpcMethod() async watch({ text }) {
        return text === 'silent' ? NEVER : notes;
      }
      @GrpcStreamCall() raw(call) {
        call.write({ text: 'first' });
        ends.push(() => call.end());
      }
      @GrpcStreamCall() rawUpload(call, callback) {
        call.resume().on('end', () => callback(null, {}));
      }
    }
    const { AppModule, appOptions } = assemble({ limits }, { controllers: [Shop] });
    const url = `${HOST}:${await freePort()}`;
    const app = await NestFactory.createMicroservice(AppModule, {
      ...appOptions,
      transport: Transport.GRPC,
      options: { package: 'shop', protoPath, url },
    });
    later(() => app.close());
    await app.listen();
    const { shop }: any = loadPackageDefinition(loadSync(protoPath));
    const client = new shop.Shop(url, credentials.createInsecure(), { 'grpc.enable_http_proxy': 0 });
    later(() => client.close());
    return { ...watch(app), client, end: () => ends.forEach((end) => end()) };
  }

  it.each(
    ['watch', 'raw'].flatMap((method) => [
      [method, 'ends'],
      [method, 'is cancelled'],
    ]),
  )('is held until the stream %s %s', async (method, how) => {
    const { client, used, freed, end } = await start();
    const stream = (method === 'raw' ? client.raw() : client.watch({})).on('error', () => {});
    if (method === 'raw') stream.write({});
    await once(stream, 'data');
    await sleep(20);
    expect(await used()).toBe(1);
    if (how === 'ends') end();
    else stream.cancel();
    await freed();
  });

  it('is freed if a stream is cancelled before its first value', async () => {
    const { client, used, freed } = await start();
    const silent = client.watch({ text: 'silent' }).on('error', () => {});
    await eventually(async () => (await used()) === 1);
    silent.cancel();
    await freed();
  });

  it('is held until an upload is answered', async () => {
    const { client, used, freed } = await start();
    const stream = client.rawUpload(() => {});
    stream.write({});
    await eventually(async () => (await used()) === 1);
    await sleep(20);
    expect(await used()).toBe(1);
    stream.end();
    await freed();
  });
});

describe('a slot of a WebSocket message', () => {
  it('is held while its handler runs, whatever the guards after Throttle do', async () => {
    const finishers: (() => void)[] = [];
    const work = () => new Promise<void>((resolve) => finishers.push(resolve));
    let guarded = 0;

    @WebSocketGateway()
    @UseGuards(Throttle)
    class Chat {
      @SubscribeMessage('plain') plain() {
        return work();
      }
      @SubscribeMessage('slow') @UseGuards({ canActivate: () => sleep(10, true) }) slow() {
        return work();
      }
      @SubscribeMessage('forbidden') @UseGuards({ canActivate: () => ++guarded < 0 }) forbidden() {}
    }
    const { app, port } = await serve(
      { limits },
      { providers: [Chat], prepare: (nest) => nest.useWebSocketAdapter(new WsAdapter(nest)) },
    );
    const { used, freed } = watch(app);
    const socket = new WebSocket(`ws://${HOST}:${port}`);
    later(() => socket.terminate());
    await once(socket, 'open');

    for (const event of ['plain', 'slow']) {
      socket.send(JSON.stringify({ event }));
      await eventually(() => finishers.length === 1);
      await sleep(20);
      expect(await used()).toBe(1);
      finishers.pop()!();
      await freed();
    }
    socket.send(JSON.stringify({ event: 'forbidden' }));
    await eventually(() => guarded === 1);
    await freed();
  });
});
