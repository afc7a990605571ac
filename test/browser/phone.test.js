// Nothing is cut off or out of sight, on a phone or on a desktop.
import assert from 'node:assert/strict';
import { it } from 'node:test';
import { eventually } from '../../harness/eventually.js';
import { open, payments, startReplica } from './rig.js';

/** The parts whose content is larger than they are. */
const clippedOn = (page) =>
  page
    .locator('header, #verdict, .card, .steady, .chart')
    .evaluateAll((all) =>
      all
        .filter(
          (part) => part.scrollHeight > part.clientHeight + 1 || part.scrollWidth > part.clientWidth + 1,
        )
        .map((part) => part.id || part.className),
    );

async function assertInSight(locator) {
  await locator.waitFor();
  await eventually(async () => {
    const { y, height } = await locator.boundingBox();
    assert.ok(y >= 0 && y + height <= locator.page().viewportSize().height, `at ${y}`);
  });
}

for (const width of [390, 1280]) {
  void it(`keeps the card in use in its place at ${width} px, and clips nothing as trouble comes`, async (test) => {
    const failing = ['WarehouseShipmentsController.findOne', 'WarehouseShipmentsController.findAll'];
    const breakers = Object.fromEntries(['Accounts', 'Billing', ...failing].map((name) => [name, payments]));
    const app = await startReplica(test, { breakers });
    const { page, banner, card, sees, act } = await open(test, app, { viewport: { width, height: 844 } });
    const button = card('Billing').getByRole('button', { name: 'Reset' });
    await button.press('Shift');
    await page.locator('body.still').waitFor();
    const place = await button.boundingBox();

    for (const name of ['Accounts', ...failing]) await app.fail(4, name);
    const fields = { openFor: '2h', timeout: '3s', slowCall: '1s', maxConcurrent: 9, maxQueued: 9 };
    await app.breakers.get('Accounts').override(fields, '1h');
    await sees('3 circuits open', banner);
    await sees(/^Configured: /, card('Accounts'));
    assert.deepEqual(await button.boundingBox(), place);
    await eventually(async () => assert.deepEqual(await clippedOn(page), []));

    await act('Accounts', 'Force closed');
    await assertInSight(card('Accounts').getByText(/^Forced closed for 5 min/));
    await eventually(async () => assert.deepEqual(await clippedOn(page), []));
  });
}

void it("scrolls an error, a key's standing and a result into sight on a small phone", async (test) => {
  const app = await startReplica(test, {}, { showKeys: true });
  const { card, dialog, click, act } = await open(test, app, { viewport: { width: 320, height: 480 } });
  await click('Override', card('payments'));
  await dialog.getByLabel('failureRate').fill('most');
  await dialog.getByLabel('failureRate').press('Enter');
  await assertInSight(dialog.getByText(/failureRate is 'most'/));
  await click('Cancel', dialog);
  await click('Override', card('payments'));
  await assertInSight(dialog.getByRole('heading'));
  await click('Cancel', dialog);

  await card('login').getByLabel('Key or address').fill('alice');
  await card('login').getByLabel('Key or address').press('Enter');
  await assertInSight(card('login').getByText('2 of 2'));
  await act('login', 'Block');
  await assertInSight(card('login').getByText(/^Blocked for 5 min/));
});
