// The dashboard of the built package, in a real browser. Run by `npm run test:browser`.
import 'reflect-metadata';
import assert from 'node:assert/strict';
import { after, it } from 'node:test';
import { Module, UnauthorizedException } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { CircuitBreakers, LimitModule, RateLimiters } from 'nestjs-limit';
import { LimitDashboardModule } from 'nestjs-limit/dashboard';
import { RedisStorage } from 'nestjs-limit/redis';
import { launchChromium } from '../../harness/chromium.js';
import { eventually } from '../../harness/eventually.js';
import { startRedis } from '../../harness/redis-server.js';

const browser = await launchChromium();
after(() => browser.close());

const payments = { minimumCalls: 4, openFor: '1h' };

async function startReplica(test, options, { port = 0, ...dashboard } = {}) {
  class AppModule {}
  const imports = [
    LimitModule.forRoot({ limits: { login: { rate: '2/h' } }, breakers: { payments }, ...options }),
    LimitDashboardModule.register({ path: 'admin/limits', unprotected: true, ...dashboard }),
  ];
  Module({ imports })(AppModule);
  const app = await NestFactory.create(AppModule, { logger: false, abortOnError: false });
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
    breakers,
    login: app.get(RateLimiters).get('login'),
    fail,
    close,
  };
}

/** Opens the page. `complaints` gathers its errors, its alerts, and its requests to any other origin. */
async function open(test, { url }, options) {
  const page = await browser.newPage(options);
  test.after(() => page.close());
  const complaints = [];
  page.on('console', (message) => message.type() === 'error' && complaints.push(message.text()));
  page.on('pageerror', (error) => complaints.push(error.message));
  page.on('dialog', (dialog) => complaints.push(dialog.message()) && dialog.dismiss());
  page.on('request', (request) => request.url().startsWith(url.href) || complaints.push(request.url()));
  await page.goto(`${url.href}api/admin/limits`);

  const card = (name) => page.locator('.card', { has: page.getByRole('heading', { name }) });
  const sees = (text, within = page) => within.getByText(text, { exact: true }).first().waitFor();
  await sees('Live');
  return { page, complaints, card, sees, dialog: page.getByRole('dialog') };
}

void it('shows a circuit open in the fleet, and steers another replica', async (test) => {
  const redis = await startRedis();
  const start = () =>
    startReplica(test, { storage: new RedisStorage(redis.url, { namespace: 'shop', timeout: '10s' }) });
  const [here, there] = await Promise.all([start(), start()]).finally(() => test.after(() => redis.stop()));
  const { page, complaints, card, sees, dialog } = await open(test, here);
  await sees('2 replicas');
  await sees('All clear');

  await Promise.all([here.fail(2), there.fail(2)]);
  await sees('Open', card('payments'));
  assert.match(await page.title(), /^1 circuit open/);
  assert.match(await card('payments').innerText(), /Next probe in 60 min/);

  await card('payments').getByRole('button', { name: 'Force closed' }).click();
  await dialog.getByLabel('For how long').fill('10 min');
  await dialog.getByRole('button', { name: 'Force closed' }).click();
  await sees('Forced closed', card('payments'));
  await sees(/^Forced closed for 10 min at/, card('payments'));
  await eventually(() => there.breakers.get('payments').state === 'closed');

  await there.fail(1, 'payments', 'secret-tenant');
  await eventually(async () => {
    await there.login.take('secret-client');
    return card('login').getByText('Refusing').isVisible();
  });
  await card('login').getByRole('button', { name: 'Override' }).click();
  await dialog.getByLabel('rate').fill('500/h');
  await dialog.getByRole('button', { name: 'Override' }).click();
  await sees('Overridden', card('login'));
  await sees('2 live changes');
  await eventually(async () => (await there.login.peek('alice')).limit === 500);

  await card('login').getByRole('button', { name: 'Restore' }).click();
  await dialog.getByRole('button', { name: 'Restore' }).click();
  await eventually(async () => (await there.login.peek('alice')).limit === 2);

  assert.doesNotMatch(await page.content(), /secret/);
  assert.deepEqual(complaints, []);
});

void it('shows a name as text, wherever it appears', async (test) => {
  const name = '<img src=x onerror=alert(1)>';
  const app = await startReplica(test, { breakers: { [name]: payments } });
  await app.fail(4, name);
  const { page, complaints, card, sees, dialog } = await open(test, app);

  for (const place of ['#breakers', '#verdict', '#changes']) await sees(name, page.locator(place));
  await card(name).getByRole('button', { name: 'Reset' }).click();
  await sees(`Reset: ${name}`, dialog);
  assert.equal(await page.locator('img[src=x]').count(), 0);
  assert.deepEqual(complaints, []);
});

void it('works by keyboard, and shows an error beside what was typed', async (test) => {
  const app = await startReplica(test);
  const { page, card, sees, dialog } = await open(test, app);
  const press = async (...keys) => {
    for (const key of keys) await page.keyboard.press(key);
  };

  // The filter, the card, and its first action.
  await press('Tab', 'Tab', 'Tab', 'Enter', 'ControlOrMeta+A');
  await page.keyboard.type('soon\n');
  await sees(/^duration is 'soon': expected a duration/, dialog);
  assert.equal(app.breakers.get('payments').state, 'closed');

  await press('ControlOrMeta+A');
  await page.keyboard.type('1h\n');
  await sees('Forced open', card('payments'));
  assert.equal(await page.locator(':focus').innerText(), 'Force open');
});

void it('puts what is wrong first among 200 breakers, at the width of a phone', async (test) => {
  const names = Array.from({ length: 200 }, (_, index) => `WarehouseShipmentsController.findOne${index}`);
  const app = await startReplica(test, {
    breakers: Object.fromEntries(names.map((name) => [name, payments])),
  });
  const { page, complaints, card, sees } = await open(test, app, {
    viewport: { width: 360, height: 740 },
    colorScheme: 'dark',
  });
  const shown = () => page.locator('#breakers h3').allTextContents();

  await app.fail(4, names[150]);
  await sees('Open', card(names[150]));
  assert.deepEqual(await shown(), [names[150], ...names.slice(0, 11)]);
  assert.equal(await page.evaluate('document.documentElement.scrollWidth'), 360);

  await app.breakers.get(names[150]).reset();
  await app.fail(4, names[170]);
  await sees('Open', card(names[170]));
  assert.deepEqual((await shown()).slice(0, 2), [names[170], names[150]]);

  await page.getByRole('button', { name: 'Show 188 more' }).click();
  assert.equal((await shown()).length, 200);
  await page.getByLabel('Filter by name').fill('ONE199');
  assert.deepEqual(await shown(), [names[199]]);
  await page.locator('#verdict').getByRole('button').click();
  assert.match(await page.locator(':focus').textContent(), /findOne170/);
  assert.deepEqual(complaints, []);
});

void it('lets the app close, says that it has lost it, and finds it again', async (test) => {
  const app = await startReplica(test);
  const { page, sees } = await open(test, app);
  await app.close();
  await sees('Connection lost');

  await startReplica(test, {}, { port: app.url.port, readOnly: true });
  await sees('All clear');
  await sees('Read-only');
  assert.equal(await page.getByRole('button').count(), 0);
});

void it('works behind Basic authentication', async (test) => {
  function canActivate(context) {
    const http = context.switchToHttp();
    if (http.getRequest().headers.authorization === `Basic ${btoa('ada:sesame')}`) return true;
    http.getResponse().setHeader('www-authenticate', 'Basic');
    throw new UnauthorizedException();
  }
  const app = await startReplica(test, {}, { guards: [{ canActivate }] });
  const { card, sees, dialog } = await open(test, app, {
    httpCredentials: { username: 'ada', password: 'sesame' },
  });
  await card('payments').getByRole('button', { name: 'Force open' }).click();
  await dialog.getByRole('button', { name: 'Force open' }).click();
  await sees('Forced open', card('payments'));
});
