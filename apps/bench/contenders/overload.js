// A Nest app of a hundred routes and an authenticating guard, behind each kind of protection.
import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import { All, Controller, Get, Req } from '@nestjs/common';
import { APP_GUARD, NestFactory } from '@nestjs/core';
import { ExpressAdapter } from '@nestjs/platform-express';
import { FastifyAdapter } from '@nestjs/platform-fastify';
import pg from 'pg';
import { protectFetch } from '../../../dist/esm/clients/index.js';
import { BODY } from '../http-traffic.js';
import {
  CircuitBreakers,
  decorateMethod,
  LimitModule,
  LoadShedding,
  moduleOf,
  Priority,
  quiet,
} from '../library.js';
import { pathOf, routesEach } from '../surge-traffic.js';

const POOL_SIZE = 4;

function compute(ms) {
  for (const end = performance.now() + ms; performance.now() < end;);
}

/** Gives a query that holds one of the pool's connections for so long. */
async function database(connectionString) {
  const pool = new pg.Pool({ connectionString, max: POOL_SIZE, idleTimeoutMillis: 0 });
  const query = (ms) => pool.query('SELECT pg_sleep($1)', [ms / 1000]);
  await Promise.all(Array.from({ length: POOL_SIZE }, () => query(10)));
  return query;
}

/** What each kind of route does. */
const handlersOf = ({ query, callInner }) => ({
  cpu: () => compute(5),
  render: () => compute(25),
  query: () => query(30),
  report: () => query(150),
  cached: () => sleep(2),
  remote: () => sleep(300),
  slowing: (request) => sleep(Number(request.headers['x-delay-ms'])),
  async chain() {
    for (let calls = 0; calls < 3; calls++) await callInner();
  },
});

function controllerOf(path, method, ...decorators) {
  class Routes {
    handle(...args) {
      return method(...args);
    }
  }
  for (const decorator of decorators) decorateMethod(Routes, 'handle', decorator);
  return Reflect.decorate([Controller(path)], Routes);
}

function controllersOf(mix, handlers) {
  const priority = Priority(({ headers }) => headers['x-priority']);
  return mix.flatMap(({ route }) =>
    Array.from({ length: routesEach(mix) }, (_, i) => {
      const handle = async (request) => (await handlers[route](request), BODY);
      const type = controllerOf(pathOf(route, i), handle, All(), priority);
      Req()(type.prototype, 'handle', 0);
      return type;
    }),
  );
}

/** With a database, each session is looked up in it, except on the public routes. */
const signIn = (query) => ({
  canActivate(context) {
    const request = context.getArgByIndex(0);
    request.user = { token: request.headers.authorization };
    return query && !/^\/(cached|remote|$)/.test(request.url) ? query(10).then(() => true) : true;
  },
});

const protections = {
  'nestjs-limit': ({ isChain, innerUrl }) => {
    const chain = {
      trustProxy: 0,
      propagation: { trust: ['127.0.0.0/8'] },
      breakers: { inner: { internal: true } },
    };
    return {
      imports: [LimitModule.forRoot({ loadShedding: !innerUrl, ...(isChain && chain) })],
      fetchOf: (app) => protectFetch(app.get(CircuitBreakers).get('inner')),
    };
  },

  'no protection': () => ({}),

  // It has no default thresholds. Without a handler of its own, Nest would log each refusal as an error.
  async '@fastify/under-pressure'() {
    const { default: plugin } = await import('@fastify/under-pressure');
    const pressureHandler = (_, reply) => void reply.code(503).send('Service Unavailable');
    const options = { maxEventLoopDelay: 50, sampleInterval: 50, pressureHandler };
    return { install: (app) => app.register(plugin, options) };
  },

  async 'overload-protection'({ onExpress }) {
    const { default: protect } = await import('overload-protection');
    const middleware = protect(onExpress ? 'express' : 'http', { production: true });
    const hook = (request, reply, next) => middleware(request.raw, reply.raw, next);
    return {
      install: (app) =>
        onExpress ? app.use(middleware) : app.getHttpAdapter().getInstance().addHook('onRequest', hook),
    };
  },
};

/** With no `mix` it has one plain route. With an `innerUrl` it is the outer service of a chain. */
export async function start(name, load) {
  const { mix = [], innerUrl, postgresUrl, middlewareMs } = load;
  const { imports, install, fetchOf } = await protections[name](load);
  const query = postgresUrl && !innerUrl && (await database(postgresUrl));
  const callInner = async () => (await send(innerUrl)).text();
  const controllers = [
    controllerOf('', () => BODY, Get()),
    ...controllersOf(mix, handlersOf({ query, callInner })),
  ];
  const providers = load.mix ? [{ provide: APP_GUARD, useValue: signIn(query) }] : [];
  const adapter = load.onExpress ? new ExpressAdapter() : new FastifyAdapter();
  const app = await NestFactory.create(moduleOf({ imports, controllers, providers }), adapter, quiet);
  await install?.(app);
  if (middlewareMs) app.use((_request, _response, next) => (compute(middlewareMs), next()));
  await app.listen({ port: 0, host: '127.0.0.1', backlog: 4096 });
  const send = (innerUrl && fetchOf?.(app)) || fetch;
  app.getHttpServer().keepAliveTimeout = 60_000;

  function check() {
    if (imports) assert.equal(app.get(LoadShedding).stats().refused.normal, 0, 'refusals');
  }

  return { port: app.getHttpServer().address().port, check };
}
