// The page's stream, across tabs and over time.
import assert from 'node:assert/strict';
import { it } from 'node:test';
import { ManualClock } from 'nestjs-limit/testing';
import { eventually } from '../../harness/eventually.js';
import { open, startReplica } from './rig.js';

void it('works in eight tabs, and in the rest when the first one closes', async (test) => {
  const app = await startReplica(test);
  const tabs = [await open(test, app)];
  while (tabs.length < 8) tabs.push(await open(test, app, { context: tabs[0].context }));
  await tabs[7].act('payments', 'Force open');
  for (const { sees, card } of tabs) await sees('Forced open', card('payments'));

  await tabs.shift().page.close();
  await tabs[3].act('payments', 'Reset');
  for (const { sees } of tabs) await sees('All clear');
});

void it('renews its stream unnoticed, until the guards say no', async (test) => {
  const clock = new ManualClock();
  const ticking = setInterval(() => clock.advance('1s'), 50);
  test.after(() => clearInterval(ticking));
  let [streams, isSignedIn] = [0, true];
  function canActivate(context) {
    if (context.switchToHttp().getRequest().url.endsWith('/events')) streams++;
    return isSignedIn;
  }
  const app = await startReplica(test, { clock }, { guards: [{ canActivate }] });
  const { page, sees } = await open(test, app);
  await page.evaluate(`
    titles = new Set();
    new MutationObserver(() => titles.add(document.title)).observe(document.head, { subtree: true, childList: true });
  `);
  const before = streams;
  await eventually(() => streams >= before + 2, { timeout: 30_000 });
  assert.deepEqual(await page.evaluate('[...titles]'), ['All clear · Limits and breakers']);

  isSignedIn = false;
  await sees('Connection lost');
});
