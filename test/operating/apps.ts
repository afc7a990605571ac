import { once } from 'node:events';
import { get, type IncomingMessage } from 'node:http';
import { createInterface } from 'node:readline';
import { type INestApplication, Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { CircuitBreakers, LimitModule, RateLimiters } from 'nestjs-limit';
import { LimitDashboardModule } from 'nestjs-limit/dashboard';
import { ManualClock } from 'nestjs-limit/testing';
import { eventually } from '../support/eventually.js';

export type App = Awaited<ReturnType<typeof startApp>>;

const running = new Set<INestApplication>();
export const closeApps = () => Promise.all([...running].map(close));

async function close(app: INestApplication) {
  if (running.delete(app)) await app.close();
}

/** An app on a manual clock, with the limit `login` and the breaker `payments`. `metadata` is its root module's. */
export async function startApp({ options = {}, adapter, prepare, imports = [], ...metadata }: any = {}) {
  const clock: ManualClock = options.clock ?? new ManualClock();
  const limitModule = LimitModule.forRoot({
    clock,
    ...options,
    limits: { login: { rate: '2/min' }, ...options.limits },
    breakers: { payments: { minimumCalls: 3, openFor: '10s' }, ...options.breakers },
  });
  @Module({ imports: [limitModule, ...imports], ...metadata })
  class AppModule {}

  const warnings: string[] = [];
  const logger = { log() {}, error() {}, warn: (text) => warnings.push(text) };
  const settings = { logger, abortOnError: false };
  const app = await (adapter
    ? NestFactory.create(AppModule, adapter, settings)
    : NestFactory.create(AppModule, settings));
  running.add(app);
  await prepare?.(app);
  await app.listen(0, '127.0.0.1');

  const [breakers, limiters] = [app.get(CircuitBreakers), app.get(RateLimiters)];
  async function repeat(times: number, call: () => Promise<unknown>) {
    for (let i = 0; i < times; i++) await call().catch(() => {});
  }
  return {
    nest: app,
    url: await app.getUrl(),
    clock,
    breakers,
    limiters,
    warnings,
    take: (times: number, name = 'login', key = 'alice') => repeat(times, () => limiters.get(name).take(key)),
    succeed: (times: number, name = 'payments') =>
      repeat(times, () => breakers.get(name).execute(() => 'fine')),
    fail: (times: number, name = 'payments', key?: string) =>
      repeat(times, () => breakers.get(name, key).execute(() => Promise.reject(new Error('down')))),
    close: () => close(app),
  };
}

/** The same, with a dashboard at `/limits`. */
export const startDashboard = ({ dashboard = {}, imports = [], ...rest }: any = {}) =>
  startApp({
    imports: [LimitDashboardModule.register({ path: 'limits', unprotected: true, ...dashboard }), ...imports],
    ...rest,
  });

export const act = ({ url }: { url: string }, action: object, headers = {}, path = 'limits') =>
  post(`${url}/${path}/actions`, action, headers);

export const askForKeys = ({ url }: App, question: object, headers = {}) =>
  post(`${url}/limits/keys`, question, headers);

async function post(url: string, body: object, headers: object) {
  const response = await fetch(url, {
    method: 'POST',
    headers: { 'content-type': 'application/json', ...headers },
    body: JSON.stringify(body),
  });
  const { statusCode: _same, ...answer } = (await response.json()) as any;
  return { status: response.status, ...answer };
}

/** Opens the event stream, and reads nothing of it. */
export async function openStream({ url }: App, path = 'limits'): Promise<IncomingMessage> {
  const [response] = await once(get(`${url}/${path}/events`, { agent: false }), 'response');
  return response.on('error', () => {});
}

/** Follows the event stream, as a page does. */
export async function watch(app: App, path = 'limits') {
  const response = await openStream(app, path);
  const views: any[] = [];
  createInterface(response)
    .on('line', (line) => line.startsWith('data: ') && views.push(JSON.parse(line.slice('data: '.length))))
    .on('error', () => {});
  return {
    response,
    views,
    /** Lets a second pass, and gives the view that it brings. */
    async next() {
      const seen = views.length;
      await app.clock.advance('1s');
      await eventually(() => views.length > seen, { interval: 2 });
      return views.at(-1);
    },
  };
}
