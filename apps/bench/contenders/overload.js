// One Nest app behind each kind of protection, with routes that run short of CPU or of a pool.
import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import { All, Controller, Get } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { ExpressAdapter } from '@nestjs/platform-express';
import { FastifyAdapter } from '@nestjs/platform-fastify';
import { BODY } from '../http-traffic.js';
import { decorateMethod, LimitModule, LoadShedding, moduleOf, Priority, quiet } from '../library.js';

/** Stands for a database's connections: first come, first served, and no query is cancelled. */
function pool(size) {
  const waiting = [];
  let free = size;
  return async (holdMs) => {
    if (free > 0) free--;
    else await new Promise((resolve) => waiting.push(resolve));
    await sleep(holdMs);
    if (waiting.length > 0) waiting.shift()();
    else free++;
    return BODY;
  };
}

const useConnection = pool(10);

function compute(ms) {
  for (const end = performance.now() + ms; performance.now() < end;);
  return BODY;
}

class Routes {
  plain() {
    return BODY;
  }
  cpu() {
    return compute(5);
  }
  render() {
    return compute(25);
  }
  query() {
    return useConnection(20);
  }
  report() {
    return useConnection(100);
  }
  cached() {
    return sleep(2, BODY);
  }
  remote() {
    return sleep(300, BODY);
  }
}

decorateMethod(Routes, 'plain', Get());
for (const route of ['cpu', 'render', 'query', 'report', 'cached', 'remote']) {
  decorateMethod(Routes, route, All(route));
  decorateMethod(
    Routes,
    route,
    Priority(({ headers }) => headers['x-priority']),
  );
}
Reflect.decorate([Controller()], Routes);

const protections = {
  'nestjs-limit': () => ({ imports: [LimitModule.forRoot({ loadShedding: true })] }),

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

export async function start(name, load) {
  const { imports, install } = await protections[name](load);
  const adapter = load.onExpress ? new ExpressAdapter() : new FastifyAdapter();
  const app = await NestFactory.create(moduleOf({ imports, controllers: [Routes] }), adapter, quiet);
  await install?.(app);
  await app.listen(0, '127.0.0.1');

  function check() {
    if (imports) assert.equal(app.get(LoadShedding).stats().refused.normal, 0, 'refusals');
  }

  return { port: app.getHttpServer().address().port, check };
}
