import { Controller, Get, type LoggerService, Module, UseGuards } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { randomUUID } from 'node:crypto';
import { LimitEvents, LimitModule, RateLimit, RateLimiters, Throttle } from 'nestjs-limit';
import { RedisStorage } from 'nestjs-limit/redis';
import { eventually } from '../support/eventually.js';

/** So long that a busy machine is never taken for an outage. */
const PATIENT = '20s';

/** What the library has logged in this test, as `level: message`. Nest has one logger for the whole process. */
export const logged: string[] = [];

const note =
  (level) =>
  (message, ...rest) => {
    if (level !== 'log' || rest.at(-1) === 'LimitModule') logged.push(`${level}: ${message}`);
  };
const logger: LoggerService = { log: note('log'), warn: note('warn'), error: note('error') };

const cleanUps: (() => unknown)[] = [];

/** Stops a server, or anything else with a `stop`, when the test ends. */
export async function forThisTest(starting) {
  const started = await starting;
  cleanUps.push(() => started.stop());
  return started;
}

afterEach(async () => {
  for (const cleanUp of cleanUps.splice(0).reverse()) await cleanUp();
  logged.length = 0;
});

/** A Nest app on a `RedisStorage`, until the test ends. `GET /:limit?key=k` is guarded by that limit. */
export async function startApp(connection, limits, options: Record<string, any> = {}) {
  const {
    namespace = randomUUID(),
    timeout = PATIENT,
    heartbeat,
    allowEviction,
    testClock,
    middleware,
    ...moduleOptions
  } = options;
  const storage = Object.assign(
    new RedisStorage(connection, { namespace, timeout, heartbeat, allowEviction }),
    {
      testClock,
    },
  );
  const key = (request) => request.query.key ?? 'key';
  const keyed = Object.entries<object>(limits).map(([name, limit]) => [name, { key, ...limit }]);

  @Controller()
  class Routes {
    @Get(':limit')
    @UseGuards(Throttle)
    @RateLimit((request) => request.params.limit, (request) => request.query.and ?? request.params.limit)
    get() {}
  }

  @Module({
    imports: [LimitModule.forRoot({ storage, limits: Object.fromEntries(keyed), ...moduleOptions })],
    controllers: [Routes],
  })
  class AppModule {}

  const app = await NestFactory.create(AppModule, {
    logger,
    abortOnError: false,
    forceCloseConnections: true,
  });
  let closing;
  const close = () => (closing ??= app.close());
  cleanUps.push(close);
  const events: any[] = [];
  app.get(LimitEvents).storage$.subscribe((event) => events.push(event));
  if (middleware) app.use(middleware);
  await app.listen(0, '127.0.0.1');
  const url = await app.getUrl();
  const limiter = (name = 'limit') => app.get(RateLimiters).get(name);
  const statuses = () => events.map(({ status }) => status);

  return {
    storage,
    namespace,
    events,
    statuses,
    limiter,
    pacer: (names) => (app.get(RateLimiters) as any).pacer(names),
    inject: (token) => app.get(token),
    close,
    take: (key = 'key', takeOptions?) => limiter().take(key, takeOptions),
    /** The status of each of some requests, made one after another. */
    async get(path, count = 1) {
      const answers: number[] = [];
      for (const _ of range(count)) {
        const response = await fetch(`${url}/${path}`);
        await response.arrayBuffer();
        answers.push(response.status);
      }
      return answers;
    },
    /** Resolves once `storage$` has said exactly this. */
    until: (...expected) => eventually(() => expect(statuses()).toEqual(expected), { timeout: 25_000 }),
  };
}

export const range = (count: number) => Array.from({ length: count }, (_, index) => index);

/** How many of some calls, all made in one turn of the event loop, pass. */
export async function passes(count, call) {
  const decisions = await Promise.all(range(count).map(call));
  return decisions.filter(({ allowed }: any) => allowed).length;
}

/** Whether a promise settles before the event loop turns, and so with no word from Redis. */
export function isImmediate(promise) {
  const settled = promise.catch(() => {}).then(() => true);
  return Promise.race([settled, new Promise((resolve) => setImmediate(resolve, false))]);
}
