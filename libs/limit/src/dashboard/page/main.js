import { followStorage } from './actions.js';
import { Banner } from './banner.js';
import { breakers } from './breakers.js';
import { showChanges } from './changes.js';
import { Column } from './column.js';
import { element, find, setChildren } from './dom.js';
import { plural, storageName } from './format.js';
import { limits } from './limits.js';
import { shedding } from './shedding.js';
import { holdHeights, isInUse, keepingPlace } from './stillness.js';
import { follow } from './stream.js';

const columns = Object.entries({ breakers, limits, shedding }).map(
  ([id, type]) => new Column(find(`#${id}`), type),
);
const filter = find('#filter');
const banner = new Banner((card) => {
  card.isPinned = true;
  filter.value = '';
  arrange();
  card.reveal();
});
let lastViewAt;
let isLost = false;

function arrange() {
  for (const column of columns) column.arrange(filter.value);
}

const fact = (tone, text) => element('li', { className: tone }, text);

function showFacts({ storage, replicas, silentAt, readOnly }, cards) {
  const changed = cards.filter(({ entry }) => entry.force || entry.override).length;
  const state = storage.isUp ? 'up' : 'down';
  setChildren(find('#facts'), [
    fact('good', 'Live'),
    fact(
      storage.isUp ? 'good' : 'bad',
      storage.kind === 'memory' ? 'In memory' : `${storageName(storage)} ${state}`,
    ),
    fact('', storage.isApart ? 'This replica only' : plural(replicas, 'replica')),
    ...(silentAt.length > 0 ? [fact('warn', `${silentAt.length} missing`)] : []),
    ...(changed > 0 ? [fact('held', plural(changed, 'live change'))] : []),
    ...(readOnly ? [fact('', 'Read-only')] : []),
  ]);
}

function showView(view) {
  const now = Date.now();
  const missedSeconds = isLost && lastViewAt ? Math.round((now - lastViewAt) / 1000) - 1 : 0;
  const isStill = lastViewAt !== undefined && isInUse();
  lastViewAt = now;
  view.silentAt = view.silentForMs.map((ms) => now - ms);
  document.body.classList.toggle('lost', (isLost = false));
  document.body.classList.toggle('still', isStill);

  holdHeights(isStill);
  keepingPlace(() => draw(view, missedSeconds, isStill));
}

function draw(view, missedSeconds, isStill) {
  for (const column of columns) column.update(view, missedSeconds);
  if (isStill) for (const column of columns) column.draw();
  else arrange();
  const cards = columns.flatMap((column) => column.cards);
  showFacts(view, cards);
  banner.show(view, cards);
  showChanges(view);
  followStorage(view.storage);
}

function showLost() {
  document.body.classList.toggle('lost', (isLost = true));
  keepingPlace(() => {
    setChildren(find('#facts'), [fact('bad', 'Not live')]);
    banner.showLost(lastViewAt);
  });
}

filter.addEventListener('input', arrange);
follow(showView, showLost);
