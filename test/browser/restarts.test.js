// The page stays true while replicas come and go behind a balancer.
import assert from 'node:assert/strict';
import { it } from 'node:test';
import { LimitStorage } from 'nestjs-limit';
import { eventually } from '../../harness/eventually.js';
import { open, startBalancer, startFleet, until } from './rig.js';

const roomy = { rate: '1000/s' };
const limits = { login: { rate: '2/h' }, 'joined-0': roomy, 'joined-1': roomy, 'joined-2': roomy };

/** Without their ages. */
const linesOn = (page) => page.locator('#changes li > :is(span, p)').allTextContents();

/** Gathers every text that an element has from now on. */
async function textsOf(locator) {
  const texts = await locator.evaluateHandle((element) => {
    const seen = new Set();
    const { MutationObserver } = element.ownerDocument.defaultView;
    new MutationObserver(() => seen.add(element.innerText)).observe(element, {
      subtree: true,
      childList: true,
    });
    return seen;
  });
  return () => texts.evaluate((seen) => [...seen].join('\n'));
}

for (const order of ['stops before its successor starts', 'outlives the start of its successor']) {
  void it(`keeps its count and its lines through a rolling restart in which each replica ${order}`, async (test) => {
    const fleet = await startFleet(test, 3, { limits }, { showKeys: true });
    const balancer = await startBalancer(test, fleet);
    const { page, card, sees, act } = await open(test, balancer);
    await sees('3 replicas');
    await card('login').locator('summary').click();
    await card('login').getByLabel('Key or address').fill('mallory');
    await act('login', 'Block', { 'For how long': '1h' });
    await fleet[0].login.override({ rate: '9/h' }, '1h');
    await Promise.all([fleet[0].fail(2), fleet[1].fail(2)]);
    for (const line of [
      'blocked a key · for 60 min',
      'overridden · rate 9/h · for 60 min · 3 replicas',
      'open · failure rate · 3 replicas',
    ])
      await sees(line, page.locator('#changes'));
    const [lines, facts] = [await linesOn(page), await textsOf(page.locator('#facts'))];

    const overlaps = order.startsWith('outlives');
    for (const [place, old] of [...fleet].entries()) {
      if (!overlaps) await old.close();
      fleet[place] = await fleet.start();
      if (overlaps) await sees('4 replicas');
      await old.close();
      // The page has heard from the successor once it shows what only that one does.
      const joined = fleet[place].limiters.get(`joined-${place}`);
      await until(card(`joined-${place}`).locator('.traffic', { hasText: '/s' }), () =>
        joined.take('anyone'),
      );
      await sees('3 replicas');
    }

    if (!overlaps) assert.doesNotMatch(await facts(), /4 replicas/);
    await eventually(async () => assert.deepEqual(await linesOn(page), lines), { timeout: 30_000 });

    const later = await open(test, balancer);
    await later.sees('3 replicas');
    assert.deepEqual(await linesOn(later.page), lines);
    assert.match(await later.page.title(), /^1 circuit open · /);
  });
}

void it('misses two of three replicas when all were killed and one is back, until the others are', async (test) => {
  const fleet = await startFleet(test, 3);
  const { page, banner, sees } = await open(test, await startBalancer(test, fleet));
  await sees('3 replicas');
  await eventually(
    () => fleet[0].nest.get(LimitStorage).changes.inForce$.value.get('dashboard:size')?.value.replicas === 3,
  );
  await Promise.all(fleet.map((replica) => replica.close()));
  await sees('Connection lost');
  const headlines = await textsOf(page.locator('#headline'));

  fleet.splice(0, 3, await fleet.start());
  await sees('Missing: 2 of 3 replicas.', banner);
  await fleet.start();
  await sees('Missing: 1 of 3 replicas.', banner);
  assert.doesNotMatch(await headlines(), /All clear/);
  await fleet.start();
  await sees('All clear', banner);
  await sees('3 replicas');
});
