import { credentials, loadPackageDefinition, Metadata, status } from '@grpc/grpc-js';
import { loadSync } from '@grpc/proto-loader';
import { describe, expect, it } from '@jest/globals';
import { Controller, UseFilters, UseGuards, UseInterceptors } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { GrpcMethod, GrpcStreamCall, GrpcStreamMethod, Transport } from '@nestjs/microservices';
import { fileURLToPath } from 'node:url';
import {
  CircuitBreakerInterceptor,
  type Decision,
  LimitExceptionFilter,
  type LimitOptions,
  RateLimitDecision,
  RateLimiters,
  SkipRateLimit,
  Throttle,
} from 'nestjs-limit';
import { of } from 'rxjs';
import { assemble, HOST, later } from '../guard/rig.js';
import { eventually } from '../support/eventually.js';
import { freePort } from '../support/redis.js';
import { fail, FRAGILE, Payments } from './sample.js';

const protoPath = fileURLToPath(new URL('shop.proto', import.meta.url));
const { shop }: any = loadPackageDefinition(loadSync(protoPath));

@Controller()
@UseGuards(Throttle)
class Shop {
  handled = 0;

  constructor(private readonly payments: Payments) {}

  @GrpcMethod() buy(@RateLimitDecision() { key }: Decision) {
    this.handled++;
    return { text: key };
  }
  @GrpcMethod() watch() {
    return of({});
  }
  @GrpcStreamMethod() upload() {
    return of({});
  }
  @GrpcStreamCall() raw(call) {
    call.end();
  }
  @GrpcStreamCall() rawUpload(_call, callback) {
    callback(null, {});
  }
  @GrpcMethod() @SkipRateLimit() @UseInterceptors(CircuitBreakerInterceptor) handler() {
    return fail();
  }
  @GrpcMethod() @SkipRateLimit() @UseFilters(LimitExceptionFilter) service() {
    return this.payments.charge();
  }
}

async function start(fields?: LimitOptions) {
  const limit = { rate: '1/min', key: (metadata) => metadata.get('user')[0], ...fields };
  const { AppModule, appOptions, ...observed } = assemble(
    { limits: { default: limit }, breakers: { default: FRAGILE } },
    { controllers: [Shop], providers: [Payments] },
  );
  const url = `${HOST}:${await freePort()}`;
  const options = { package: 'shop', protoPath, url };
  const app = await NestFactory.createMicroservice(AppModule, {
    ...appOptions,
    transport: Transport.GRPC,
    options,
  });
  later(() => app.close());
  await app.listen();
  const client = new shop.Shop(url, credentials.createInsecure(), { 'grpc.enable_http_proxy': 0 });
  later(() => client.close());

  /** Makes a call of any kind. `outcome` is its status and trailers. */
  function call(method: string, user = 'ann') {
    const { requestStream, responseStream } = client[method];
    const metadata = new Metadata();
    metadata.set('user', user);
    let reply;
    const onReply = responseStream ? [] : [(_, note) => (reply = note)];
    const stream = client[method](...(requestStream ? [] : [{}]), metadata, ...onReply).on('error', () => {});
    if (requestStream) stream.end({});
    if (responseStream) stream.resume();
    const outcome = new Promise<any>((resolve) =>
      stream.on('status', ({ code, details, metadata }) =>
        resolve({ code, details, trailers: metadata.getMap(), reply }),
      ),
    );
    return { stream, outcome };
  }
  return { ...observed, app, call };
}

describe('a gRPC client', () => {
  it('is told of a cost that can never fit', async () => {
    const { call } = await start({ cost: 2 });
    const { code, trailers } = await call('buy').outcome;
    expect([code, trailers.code, trailers['retry-after']]).toEqual([
      status.RESOURCE_EXHAUSTED,
      'COST_TOO_HIGH',
      undefined,
    ]);
  });

  it.each(['buy', 'watch', 'upload', 'raw', 'rawUpload'])(
    'is refused with RESOURCE_EXHAUSTED and trailers: %s',
    async (method) => {
      const { call, errors, warnings } = await start();

      expect(await call(method).outcome).toMatchObject({ code: status.OK });
      expect(await call(method).outcome).toMatchObject({
        code: status.RESOURCE_EXHAUSTED,
        details: 'Too many requests',
        trailers: { code: 'RATE_LIMITED', 'retry-after': '60' },
      });
      expect(await call(method, 'bob').outcome).toMatchObject({ code: status.OK });
      expect([...errors, ...warnings]).toEqual([]);
    },
  );

  it('gets a reply that the handler made from its decision', async () => {
    const { call } = await start();

    expect((await call('buy').outcome).reply).toEqual({ text: 'ann' });
  });

  it('is not served if it cancels while it waits', async () => {
    const { call, app, clock } = await start({ maxWait: '1 min' });
    const reserved = (milliseconds: number) =>
      eventually(
        async () => (await app.get(RateLimiters).get('default').peek('ann')).resetAfterMs === milliseconds,
      );
    await call('buy').outcome;
    const { stream } = call('buy');
    await reserved(120_000);
    stream.cancel();
    await reserved(60_000);
    await clock.advance('1 min');

    expect(app.get(Shop).handled).toBe(1);
  });

  it.each(['handler', 'service'])('gets UNAVAILABLE for the open circuit of a %s', async (method) => {
    const { call } = await start();
    await call(method).outcome;

    expect(await call(method).outcome).toMatchObject({
      code: status.UNAVAILABLE,
      trailers: { code: 'CIRCUIT_OPEN', 'retry-after': '10' },
    });
  });
});
