// Seeing and helping one client, and the limits that differ by key.
import assert from 'node:assert/strict';
import { it } from 'node:test';
import { eventually } from '../../harness/eventually.js';
import { open, startFleet, startReplica } from './rig.js';

const MARKUP = '<img src=x onerror=alert(1)>';
const limits = { login: { rate: '2/h', blockFor: '1h', trackKeys: true } };

async function take(limiter, key, times) {
  for (let i = 0; i < times; i++) await limiter.take(key);
}

void it("lists the fleet's heaviest keys as text, and unblocks one by keyboard on a phone", async (test) => {
  const [here, there] = await startFleet(test, 2, { limits }, { showKeys: true });
  const greedy = ` ${MARKUP.repeat(3)}`;
  await take(here.login, 'alice', 1);
  await take(here.login, greedy, 3);
  await take(there.login, greedy, 2);
  const { page, complaints, card, sees, shows, dialog } = await open(test, here, {
    viewport: { width: 360, height: 740 },
  });
  const cells = () => card('login').getByRole('cell').allTextContents();
  await eventually(async () => assert.deepEqual(await cells(), [greedy, '5', '3', 'alice', '1', '0']));

  await card('login').getByRole('button', { name: MARKUP }).press('Enter');
  await shows('login', 'Blocked', /^until \d\d:\d\d:\d\d$/);
  await shows('login', 'Left', '0 of 2');
  // Past the other key, the field and "Look up".
  for (const key of ['Tab', 'Tab', 'Tab', 'Tab', 'Enter']) await page.keyboard.press(key);
  await dialog.getByRole('button', { name: 'Unblock' }).press('Enter');
  await shows('login', 'Blocked', 'no');
  await sees('unblocked a key', page.locator('#changes'));

  assert.equal(await page.evaluate('document.documentElement.scrollWidth'), 360);
  assert.equal(await page.locator('img[src=x]').count(), 0);
  assert.deepEqual(complaints, []);
});

void it('looks up an address, and blocks and resets its network', async (test) => {
  const app = await startReplica(test, {}, { showKeys: true });
  const key = app.limiters.keyOfAddress('2001:db8::1');
  await app.login.take(key);
  const { card, shows, act, click } = await open(test, app);

  await card('login').getByLabel('Key or address').fill(' 2001:DB8::2 ');
  await click('Look up', card('login'));
  await shows('login', 'Left', '1 of 2');
  await act('login', 'Block', { 'For how long': '10 min' });
  await shows('login', 'Blocked', /^until/);
  assert.equal((await app.login.take(key)).allowed, false);

  await act('login', 'Reset key');
  await shows('login', 'Left', '2 of 2');
  await shows('login', 'Blocked', 'no');
});

void it("shows a quota, a key's own plan, and lookups that fail", async (test) => {
  const plans = { acme: { rate: '5000/month', anchor: new Date('2026-01-31T00:00Z') }, staff: false };
  const lookup = async (key) => plans[key] ?? Promise.reject(new Error('the database is down'));
  const quota = { rate: '1000/month', timeZone: 'Europe/Berlin', lookup };
  const app = await startReplica(test, { limits: { quota } }, { showKeys: true });
  await take(app.limiters.get('quota'), 'acme', 3);
  const { complaints, banner, card, sees, shows, click, dialog } = await open(test, app);
  const lookUp = async (key) => {
    await card('quota').getByLabel('Key or address').fill(key);
    await click('Look up', card('quota'));
  };
  await shows('quota', 'Rate', '1000/month');
  await shows('quota', 'Time zone', 'Europe/Berlin');

  await lookUp('acme');
  await shows('quota', 'Left', '4,997 of 5,000');
  await shows('quota', 'Its own settings', 'rate 5000/month, anchor 2026-01-31T00:00:00.000Z');
  await lookUp('staff');
  await shows('quota', 'Left', 'no limit');

  await assert.rejects(app.limiters.get('quota').take('unknown'));
  await sees('1 limit with failing lookups', banner);
  await click('Override', card('quota'));
  await sees(/wins over every key's own settings/, dialog);
  assert.deepEqual(complaints, []);
});

void it("shows the fleet's slots in use, and overrides their number", async (test) => {
  const replicas = await startFleet(test, 2, { limits: { streams: { maxConcurrent: 3 } } });
  const held = await Promise.all(replicas.map(({ limiters }) => limiters.get('streams').take('acme')));
  const { complaints, card, shows, act } = await open(test, replicas[0]);
  await shows('streams', 'Slots in use', '2');
  await held[1].release();
  await shows('streams', 'Slots in use', '1');

  await act('streams', 'Override', { maxConcurrent: '8' });
  await shows('streams', 'Slots for each key', '8');
  assert.equal(await card('streams').getByRole('textbox').count(), 0);
  assert.deepEqual(complaints, []);
});

void it('acts on the key in the box, and says what holds afterwards', async (test) => {
  const app = await startReplica(test, {}, { showKeys: true });
  const { page, card, sees, shows, act, click } = await open(test, app);
  const box = card('login').getByLabel('Key or address');
  await box.fill('alice');
  await click('Look up', card('login'));
  await shows('login', 'Key', 'alice');
  await box.fill('mallory');
  await act('login', 'Block', { 'For how long': '3d' });
  await shows('login', 'Blocked', /^until .*\d{4}/);
  assert.deepEqual(
    [(await app.login.peek('alice')).allowed, (await app.login.peek('mallory')).allowed],
    [true, false],
  );

  await act('login', 'Block', { 'For how long': '1 min' });
  await sees(/^It stays blocked for 3 days/, card('login'));
  await sees('left a key blocked · for 3 days', page.locator('#changes'));
  await box.fill('alice');
  await act('login', 'Unblock');
  await sees('It was not blocked, so nothing has changed.', card('login'));
});

void it('says when a quota resets, and how much a reset of its key forgets', async (test) => {
  const app = await startReplica(test, { limits: { quota: { rate: '5000/month' } } }, { showKeys: true });
  await app.limiters.get('quota').take('acme', { cost: 4200 });
  const { page, card, sees, shows, click, dialog } = await open(test, app, {
    timezoneId: 'UTC',
    locale: 'en-GB',
  });
  await card('quota').getByLabel('Key or address').fill('acme');
  await click('Reset key', card('quota'));
  await shows('quota', 'Resets on', /^1 \w+ \d{4}, 00:00 UTC$/);
  await sees(/^It has used 4,200\./, dialog);
  await click('Reset key', dialog);
  await sees('reset a key · forgot 4,200 used', page.locator('#changes'));
});

void it('keeps the figures of the heaviest keys live under the pointer, and their order as it was', async (test) => {
  const app = await startReplica(test, { limits }, { showKeys: true });
  await take(app.login, 'alice', 3);
  await take(app.login, 'bob', 1);
  const { card, sees } = await open(test, app);
  await card('login').getByRole('button', { name: 'alice' }).hover();
  await take(app.login, 'bob', 9);
  await sees('order paused', card('login'));
  const cells = () => card('login').getByRole('cell').allTextContents();
  await eventually(async () => assert.deepEqual(await cells(), ['alice', '3', '1', 'bob', '10', '8']), {
    timeout: 30_000,
  });
});

void it("neither promises a block on every replica during an outage, nor claims to know a key's usage", async (test) => {
  const fleet = await startFleet(test, 1, {}, { showKeys: true });
  const { page, card, sees, click, dialog } = await open(test, fleet[0]);
  await card('login').getByLabel('Key or address').fill('mallory');
  await click('Block', card('login'));
  await sees('Every replica will refuse this key.', dialog);
  await fleet.redis.kill();
  await sees(/^Redis is down, so until it is back only the replica that takes this will refuse/, dialog);
  await click('Block', dialog);
  await sees('It holds on this replica alone until the storage is back.', card('login'));

  await click('Reset key', card('login'));
  await sees(/cannot see all that the key has used/, dialog);
  await click('Reset key', dialog);
  await sees(/^What it had used could not be read, and is forgotten/, card('login'));
  await page.clock.setFixedTime(Date.now() + 30_000);
  await eventually(async () => (await card('login').locator('.result').textContent()) === '');
});
