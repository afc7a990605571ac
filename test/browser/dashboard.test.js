// The dashboard in a real browser. Run by `npm run test:browser`.
import assert from 'node:assert/strict';
import { it } from 'node:test';
import { UnauthorizedException } from '@nestjs/common';
import { eventually } from '../../harness/eventually.js';
import { open, payments, startFleet, startReplica } from './rig.js';

void it('shows a circuit open in the fleet, and steers another replica', async (test) => {
  const [here, there] = await startFleet(test, 2);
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
