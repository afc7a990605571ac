// What someone on call must be able to rely on.
import assert from 'node:assert/strict';
import { it } from 'node:test';
import { eventually } from '../../harness/eventually.js';
import { open, payments, startFleet, startReplica, until } from './rig.js';

void it('names a forced state and its failures in the banner, and tells a limit from a breaker', async (test) => {
  const app = await startReplica(test, { limits: { payments: { rate: '1/h' } } });
  const { page, banner, sees } = await open(test, app);
  await app.breakers.get('payments').force('closed', '1h');
  await sees('1 circuit forced closed', banner);

  await until(banner.getByText('1 circuit forced closed while calls fail, 1 limit refusing'), async () => {
    await app.fail(1);
    await app.limiters.get('payments').take('alice');
  });
  assert.deepEqual(await banner.getByRole('button').allInnerTexts(), [
    'payments breaker, 100% of calls fail',
    'payments limit',
  ]);
  await banner.getByRole('button', { name: 'payments limit' }).click();
  assert.equal(await page.locator('#limits :focus').count(), 1);
});

void it('says that replicas went silent, and when', async (test) => {
  const [here, ...others] = await startFleet(test, 3);
  const { page, banner, sees } = await open(test, here);
  await sees('3 replicas');
  await Promise.all(others.map((replica) => replica.close()));
  await sees('2 replicas went silent', banner);
  await sees(/^Last heard at \d\d:\d\d:\d\d\. The figures are from 1 replica\.$/, banner);
  await sees('went silent', page.locator('#changes'));
});

void it('shows probes and their results, however short', async (test) => {
  const app = await startReplica(test, { breakers: { payments: { ...payments, openFor: 20 } } });
  const { page, card, sees } = await open(test, app);
  const breaker = app.breakers.get('payments');
  await app.fail(4);
  let probes = 0;
  await eventually(() => breaker.execute(() => (++probes < 3 ? Promise.reject(new Error('down')) : true)));

  await card('payments').getByRole('img', { name: 'failed, failed, succeeded' }).waitFor();
  await sees(/^half-open, then closed · probe succeeded/, page.locator('#changes'));
  await sees(/^half-open, then open · probe failed/, page.locator('#changes'));
});

for (const { means, viewport } of [
  { means: 'pointer', viewport: { width: 1280, height: 900 } },
  { means: 'keyboard', viewport: { width: 360, height: 740 } },
]) {
  void it(`moves nothing while the list is used by ${means}`, async (test) => {
    const app = await startReplica(test, {
      breakers: { first: payments, second: payments, third: payments },
    });
    const { page, card, sees } = await open(test, app, { viewport });
    const places = () =>
      page
        .locator('summary, .actions button')
        .evaluateAll((all) =>
          all.map((each) => [each.innerText.split('\n')[0], each.getBoundingClientRect().y]),
        );
    const button = card('second').getByRole('button', { name: 'Reset' });
    await (means === 'pointer' ? button.hover() : button.press('Shift'));
    const before = await places();

    await Promise.all([
      app.fail(4, 'first'),
      app.fail(4, 'third'),
      app.login.override({ rate: '9/h' }, '1h'),
    ]);
    await app.breakers.get('first').override({ openFor: '2h' }, '1h');
    await sees('Overridden', card('first'));
    await sees('Open', card('third'));
    assert.deepEqual(await places(), before);

    await page.getByLabel('Filter by name').click();
    await eventually(async () =>
      assert.deepEqual(await page.locator('#breakers h3').allTextContents(), ['first', 'third', 'second']),
    );
  });
}

void it('asks for a unit, and drops a result that no longer holds', async (test) => {
  const app = await startReplica(test);
  const { card, sees, act, click, dialog } = await open(test, app);
  const result = card('payments').getByText(/^Forced open for/);

  await act('payments', 'Override', { openFor: ' 45 ' });
  await sees('Give openFor a unit, such as 45s or 45 min.', dialog);
  await click('Cancel', dialog);
  await act('payments', 'Force open', { 'For how long': '30' });
  await sees('Give the duration a unit, such as 30s or 30 min.', dialog);
  assert.equal(app.breakers.get('payments').state, 'closed');
  await click('Cancel', dialog);

  for (const [duration, end] of [
    ['1s', () => {}],
    ['1h', () => app.breakers.get('payments').reset()],
  ]) {
    await act('payments', 'Force open', { 'For how long': duration });
    await result.waitFor();
    await end();
    // Well before a result would go by its age alone.
    await result.waitFor({ state: 'hidden', timeout: 15_000 });
  }
});

void it("tells the second of two operators of the first one's override, and lists both for everyone", async (test) => {
  const [here, there] = await startFleet(test, 2);
  const [ada, bob] = await Promise.all([open(test, here), open(test, there)]);
  // To Ada's page, all of this happens right after her own override.
  await ada.page.clock.setFixedTime(Date.now());
  await bob.click('Override', bob.card('login'));
  await bob.dialog.getByLabel('rate').fill('20/h');
  await ada.act('login', 'Override', { rate: '10/h', 'For how long': '10 min' });
  await bob.sees('overridden · rate 10/h · for 10 min · 2 replicas', bob.page.locator('#changes'));

  await bob.click('Override', bob.dialog);
  await bob.sees(/^This has changed since .* Overridden for another 10 min: rate 10\/h\./, bob.dialog);
  assert.equal((await there.login.peek('alice')).limit, 10);
  await bob.click('Override', bob.dialog);
  await ada.sees(/rate 20\/h\.$/, ada.card('login'));
  await ada.act('login', 'Restore');
  await bob.sees('restored · 2 replicas', bob.page.locator('#changes'));
});

void it('says what a rate of another period starts afresh', async (test) => {
  const app = await startReplica(test, { limits: { login: { algorithm: 'fixed-window', rate: '2/h' } } });
  const { card, sees, click, dialog } = await open(test, app);
  await click('Override', card('login'));
  await sees(
    /^A rate of another period than that of 2\/h starts every key's count afresh\. Blocks stand/,
    dialog,
  );
  await app.login.block('mallory', '1h');
  await dialog.getByLabel('rate').fill('5/min');
  await click('Override', dialog);
  await sees('5/min', card('login'));
  assert.equal((await app.login.take('mallory')).allowed, false);
  await click('Restore', card('login'));
  await sees(/^Going back to the configured period starts every key's count afresh/, dialog);
  await click('Cancel', dialog);

  await app.login.override({ rate: '9/60min' }, '1h');
  await sees('9/h', card('login'));
  await click('Restore', card('login'));
  assert.doesNotMatch(await dialog.innerText(), /afresh/);
});

void it("keeps the keyboard's focus on a link of the banner while its words and its place change", async (test) => {
  const app = await startReplica(test, { breakers: { bank: payments, payments } });
  await app.breakers.get('payments').force('closed', '1h');
  const { page, banner, card, sees } = await open(test, app);
  await banner.getByRole('button', { name: 'payments' }).focus();

  await app.fail(1);
  await app.breakers.get('bank').force('open', '1h');
  await sees('breaker, 100% of calls fail', banner);
  await sees('bank', banner);
  assert.deepEqual(await banner.locator(':focus').allInnerTexts(), ['payments breaker, 100% of calls fail']);
  await page.keyboard.press('Enter');
  assert.equal(await card('payments').locator(':focus').count(), 1);
});

void it('sorts the cards and shows the whole banner soon after a finger has left', async (test) => {
  const app = await startReplica(test, { breakers: { first: payments, second: payments } });
  const phone = { viewport: { width: 360, height: 740 }, hasTouch: true, isMobile: true };
  const { page, banner, card, sees } = await open(test, app, phone);
  await card('first').locator('summary').tap();
  await page.locator('body.still').waitFor();

  await app.breakers.get('second').force('open', '1h');
  await sees('1 circuit forced open', banner);
  // Well before the minute after which a pointer counts as abandoned.
  await page.locator('body:not(.still)').waitFor({ timeout: 20_000 });
  assert.deepEqual(await page.locator('#breakers h3').allTextContents(), ['second', 'first']);
  assert.equal(await banner.evaluate((box) => box.scrollHeight - box.clientHeight), 0);
});

void it("does not carry one action's duration over to the next", async (test) => {
  const app = await startReplica(test);
  const { card, act, click, dialog } = await open(test, app);
  await act('login', 'Override', { rate: '9/h', 'For how long': '3d' });
  await click('Force open', card('payments'));
  assert.equal(await dialog.getByLabel('For how long').inputValue(), '5 min');
});

void it("keeps the labels of a narrow chart's axis apart, however much history it has", async (test) => {
  const { page } = await open(test, await startReplica(test));
  const crowded = await page.locator('body').evaluate(async (body) => {
    const { ownerDocument: document } = body;
    const { Chart } = await import(new URL('chart.js', document.querySelector('script').src).href);
    const box = body.appendChild(document.createElement('div'));
    Object.assign(box.style, { width: '260px', height: '104px' });
    const chart = new Chart(box, [{ tone: 'good' }], () => {});
    const { ctx } = chart.plot;
    let labels;
    ctx.fillText = (text, x) => text.endsWith('ago') && labels.set(x, ctx.measureText(text).width / 2);

    const spans = [];
    for (let span = 1; span <= 120; span++) {
      const seconds = Array.from({ length: 120 }, (_, index) => (index < 120 - span ? null : 1));
      labels = new Map();
      chart.draw({ seconds, stacks: () => [seconds] });
      await new Promise((resolve) => setTimeout(resolve));
      const edges = [...labels].sort(([a], [b]) => a - b).flatMap(([x, half]) => [x - half, x + half]);
      if (edges.length === 0 || edges.some((edge, index) => edge < edges[index - 1])) spans.push(span);
    }
    return spans;
  });
  assert.deepEqual(crowded, []);
});
