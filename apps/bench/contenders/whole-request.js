// One route with all four protections: a limit, load shedding, a request's context, and one call under a breaker.
import assert from 'node:assert/strict';
import { Controller, Get, UseGuards } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { FastifyAdapter } from '@nestjs/platform-fastify';
import { BODY } from '../http-traffic.js';
import {
  CircuitBreakers,
  CurrentRequest,
  decorateMethod,
  LimitModule,
  moduleOf,
  quiet,
  Throttle,
} from '../library.js';
import { allowance, HOUR } from './limiter.js';

const apiKey = (request) => request.headers['x-api-key'];
const DEADLINE_MS = 60_000;

/** The dependency, which fails unless the request's context has reached it. */
const work = async (remainingMs) =>
  remainingMs <= DEADLINE_MS ? BODY : Promise.reject(new Error('No context'));

const stacks = {
  'nestjs-limit': ({ limit }) => ({
    guard: Throttle,
    imports: [
      LimitModule.forRoot({
        trustProxy: 0,
        limits: { default: { ...allowance(limit), key: apiKey } },
        loadShedding: true,
        propagation: { deadline: DEADLINE_MS },
        breakers: { default: { timeout: '30s' } },
      }),
    ],
    install(app) {
      const [breaker, request] = [app.get(CircuitBreakers).get('default'), app.get(CurrentRequest)];
      return () => breaker.execute(() => work(request.remainingMs));
    },
  }),

  // The context only carries the deadline: nothing here answers at it, or cancels work.
  async 'throttler, overload-protection, opossum and nestjs-cls'({ limit }) {
    const { ThrottlerGuard, ThrottlerModule } = await import('@nestjs/throttler');
    const { ClsModule, ClsService } = await import('nestjs-cls');
    const { default: Opossum } = await import('opossum');
    const { default: protect } = await import('overload-protection');
    const setup = (cls) => cls.set('deadline', Date.now() + DEADLINE_MS);
    return {
      guard: ThrottlerGuard,
      imports: [
        ThrottlerModule.forRoot({ throttlers: [{ ttl: HOUR, limit }], getTracker: apiKey }),
        ClsModule.forRoot({ middleware: { mount: true, setup } }),
      ],
      install(app) {
        // The load keeps the process busy on purpose, so the threshold is one that it does not reach.
        const shed = protect('http', { production: true, maxEventLoopDelay: 5000 });
        const server = app.getHttpAdapter().getInstance();
        server.addHook('onRequest', (request, reply, next) => shed(request.raw, reply.raw, next));
        const cls = app.get(ClsService);
        const breaker = new Opossum(() => work(cls.get('deadline') - Date.now()), { timeout: 30_000 });
        return () => breaker.fire();
      },
    };
  },
};

export async function start(name, load) {
  const { guard, imports, install } = await stacks[name](load);

  class Route {
    serve() {
      return call();
    }
  }
  decorateMethod(Route, 'serve', Get());
  Reflect.decorate([Controller(), UseGuards(guard)], Route);

  const app = await NestFactory.create(
    moduleOf({ imports, controllers: [Route] }),
    new FastifyAdapter(),
    quiet,
  );
  const call = install(app);
  await app.listen(0, '127.0.0.1');
  const { port } = app.getHttpServer().address();

  async function check() {
    const { headers } = await fetch(`http://127.0.0.1:${port}`, { headers: { 'x-api-key': 'key-0' } });
    assert.ok(Number(headers.get('x-ratelimit-remaining')) < load.limit - 1, 'balance of a key');
  }

  return { port, check };
}
