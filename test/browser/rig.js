// Real apps from the built package, and their dashboard in a real browser.
import 'reflect-metadata';
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { connect, createServer } from 'node:net';
import { pipeline } from 'node:stream';
import { after } from 'node:test';
import { Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { CircuitBreakers, LimitModule, RateLimiters } from 'nestjs-limit';
import { LimitDashboardModule } from 'nestjs-limit/dashboard';
import { RedisStorage } from 'nestjs-limit/redis';
import { launchChromium } from '../../harness/chromium.js';
import { eventually } from '../../harness/eventually.js';
import { startRedis } from '../../harness/redis-server.js';

const browser = await launchChromium();
after(() => browser.close());

export const payments = { minimumCalls: 4, openFor: '1h' };

export async function startReplica(test, options, { port = 0, controllers, ...dashboard } = {}) {
  class AppModule {}
  const imports = [
    LimitModule.forRoot({ limits: { login: { rate: '2/h' } }, breakers: { payments }, ...options }),
    LimitDashboardModule.register({ path: 'admin/limits', unprotected: true, ...dashboard }),
  ];
  Module({ imports, controllers })(AppModule);
  const app = await NestFactory.create(AppModule, {
    logger: false,
    abortOnError: false,
    forceCloseConnections: true,
  });
  await app.setGlobalPrefix('api').listen(port, '127.0.0.1');
  let closing;
  const close = () => (closing ??= app.close());
  test.after(close);

  const breakers = app.get(CircuitBreakers);
  async function fail(times, name = 'payments', key) {
    const call = () => Promise.reject(new Error('down'));
    for (let i = 0; i < times; i++) await assert.rejects(breakers.get(name, key).execute(call));
  }
  return {
    url: new URL(await app.getUrl()),
    nest: app,
    breakers,
    limiters: app.get(RateLimiters),
    get login() {
      return this.limiters.get('login');
    },
    fail,
    close,
  };
}

/** Replicas that share a real Redis. The list also has `redis`, and `start` for one more. */
export async function startFleet(test, size, options, dashboard) {
  const redis = await startRedis();
  const start = (more) => {
    const storage = new RedisStorage(redis.url, { namespace: 'shop', timeout: '10s' });
    return startReplica(test, { storage, ...options }, { ...dashboard, ...more });
  };
  const starting = Promise.all(Array.from({ length: size }, () => start()));
  const replicas = await starting.finally(() => test.after(() => redis.stop()));
  return Object.assign(replicas, { redis, start });
}

/** Hands each connection to the next of `replicas`, which the test may change. */
export async function startBalancer(test, replicas) {
  let turn = 0;
  const sockets = new Set();
  const server = createServer((client) => {
    const replica = connect(replicas[turn++ % replicas.length].url.port, '127.0.0.1');
    sockets.add(client);
    pipeline(client, replica, client, () => sockets.delete(client));
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  test.after(() => (server.close(), sockets.forEach((socket) => socket.destroy())));
  return { url: new URL(`http://127.0.0.1:${server.address().port}`) };
}

/** Repeats `call` until the page shows what it should cause. */
export const until = (locator, call) =>
  eventually(async () => (await call(), locator.isVisible()), { timeout: 30_000 });

/**
 * Opens the page, in a browser of its own unless `context` is given.
 * `complaints` gathers its errors, its alerts, and its requests to any other origin.
 */
export async function open(test, { url }, { context, ...options } = {}) {
  if (!context) {
    context = await browser.newContext(options);
    test.after(() => context.close());
  }
  const page = await context.newPage();
  const complaints = [];
  page.on('console', (message) => message.type() === 'error' && complaints.push(message.text()));
  page.on('pageerror', (error) => complaints.push(error.message));
  page.on('dialog', (dialog) => complaints.push(dialog.message()) && dialog.dismiss());
  page.on('request', (request) => request.url().startsWith(url.href) || complaints.push(request.url()));
  await page.goto(`${url.href}api/admin/limits`);

  const card = (name) => page.locator('.card', { has: page.getByRole('heading', { name }) });
  const sees = (text, within = page) => within.getByText(text, { exact: true }).first().waitFor();
  const dialog = page.getByRole('dialog');
  const click = (name, within) => within.getByRole('button', { name, exact: true }).click();
  /** Opens an action's form, fills it in by label, and sends it. */
  async function act(name, action, fields = {}) {
    await click(action, card(name));
    for (const [label, value] of Object.entries(fields)) await dialog.getByLabel(label).fill(value);
    await click(action, dialog);
  }
  /** Waits until a card has a figure of this label and value. */
  const shows = (name, label, value) =>
    sees(value, card(name).locator('.figures > div', { has: page.getByText(label, { exact: true }) }));
  await sees('Live');
  return {
    page,
    context,
    complaints,
    card,
    sees,
    shows,
    click,
    act,
    dialog,
    banner: page.locator('#verdict'),
  };
}
