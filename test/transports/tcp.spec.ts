import { describe, expect, it } from '@jest/globals';
import { Controller, Get, UseFilters, UseGuards, UseInterceptors } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { ClientProxyFactory, MessagePattern, Transport } from '@nestjs/microservices';
import {
  CircuitBreakerInterceptor,
  type Decision,
  LimitExceptionFilter,
  RateLimit,
  RateLimitDecision,
  Throttle,
} from 'nestjs-limit';
import { firstValueFrom } from 'rxjs';
import { assemble, GLOBAL_GUARD, HOST, later, serve } from '../guard/rig.js';
import { freePort } from '../support/redis.js';
import { CIRCUIT_OPEN, fail, FRAGILE, Payments, RATE_LIMITED } from './sample.js';

const tenant = (_, context) => context.switchToRpc().getData().tenant;
const options = {
  limits: { default: { rate: '1/min' }, everyone: { rate: '1/min', burst: 2, key: 'global' as const } },
  breakers: { default: FRAGILE },
};
const refusal = { status: 'error', message: 'Too many requests', ...RATE_LIMITED };

@Controller()
class Jobs {
  constructor(private readonly payments: Payments) {}

  @MessagePattern('plain') plain() {
    return 'ran';
  }
  @MessagePattern('guarded') @UseGuards(Throttle) guarded() {
    return 'ran';
  }
  @MessagePattern('scoped') @UseGuards(Throttle.for('everyone')) scoped() {
    return 'ran';
  }
  @MessagePattern('limited') @RateLimit({ rate: '1/min', key: tenant }) limited(
    @RateLimitDecision() decision: Decision,
  ) {
    return decision.key;
  }
  @MessagePattern('handler') @UseInterceptors(CircuitBreakerInterceptor) handler() {
    return fail();
  }
  @MessagePattern('service') @UseFilters(LimitExceptionFilter) service() {
    return this.payments.charge();
  }
}

const parts = { controllers: [Jobs], providers: [Payments, GLOBAL_GUARD] };

/** The settings of a TCP microservice, and a client for it. `ask` gives the reply or the error. */
async function link() {
  const settings = { transport: Transport.TCP as const, options: { host: HOST, port: await freePort() } };
  const client = ClientProxyFactory.create(settings);
  const ask = (pattern: string, payload = {}) =>
    firstValueFrom(client.send(pattern, payload)).catch((error) => error);
  return { settings, client, ask };
}

describe('a client of a TCP microservice', () => {
  async function start() {
    const { settings, client, ask } = await link();
    const { AppModule, appOptions, ...observed } = assemble(options, parts);
    const app = await NestFactory.createMicroservice(AppModule, { ...appOptions, ...settings });
    later(() => app.close());
    later(() => client.close());
    await app.listen();
    return { ...observed, app, client, ask };
  }

  it('shares one allowance with all others, whatever address its payload claims', async () => {
    const { ask, warnings, errors } = await start();
    const claim = (ip: string) => ({ ip, headers: { 'x-forwarded-for': ip }, socket: { remoteAddress: ip } });

    expect(await ask('guarded', claim('203.0.113.1'))).toBe('ran');
    expect(await ask('guarded', claim('203.0.113.2'))).toEqual(refusal);
    expect(warnings).toEqual([expect.stringContaining('share one allowance')]);
    expect(errors).toEqual([]);
  });

  it('is left alone by a global guard, unless the handler has @RateLimit', async () => {
    const { ask } = await start();

    expect([await ask('plain'), await ask('plain')]).toEqual(['ran', 'ran']);
    expect([await ask('scoped'), await ask('scoped'), await ask('scoped')]).toEqual(['ran', 'ran', refusal]);
    expect([await ask('limited', { tenant: 'a' }), await ask('limited', { tenant: 'b' })]).toEqual([
      'a',
      'b',
    ]);
    expect(await ask('limited', { tenant: 'a' })).toEqual(refusal);
  });

  it.each(['handler', 'service'])('learns of the open circuit of a %s', async (pattern) => {
    const { ask } = await start();
    await ask(pattern);

    expect(await ask(pattern)).toMatchObject({ status: 'error', ...CIRCUIT_OPEN });
  });
});

describe('a hybrid app', () => {
  @Controller()
  class Routes {
    @Get() @RateLimit('everyone') get() {}
  }

  async function start(inheritAppConfig: boolean) {
    const { settings, client, ask } = await link();
    const prepare = (app) => {
      app.connectMicroservice(settings, { inheritAppConfig });
      return app.startAllMicroservices();
    };
    const app = await serve(options, { ...parts, controllers: [Jobs, Routes], prepare });
    later(() => client.close());
    return { ...app, ask };
  }

  it('has one allowance for requests and messages', async () => {
    const app = await start(false);

    expect(await app.ask('scoped')).toBe('ran');
    expect(await app.statuses(2)).toEqual([200, 429]);
    expect(await app.ask('scoped')).toEqual(refusal);
  });

  it.each([
    [true, refusal],
    [false, ''],
  ])('warns that its global guard depends on inheritAppConfig, here %p', async (inherits, second) => {
    const app = await start(inherits);
    await app.ask('limited', { tenant: 'a' });

    expect(await app.ask('limited', { tenant: 'a' })).toEqual(second);
    expect(app.warnings).toEqual([expect.stringMatching(/^'Jobs\.limited'.*inheritAppConfig/)]);
  });
});
