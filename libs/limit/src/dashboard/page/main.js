import { Banner, STORAGES } from './banner.js';
import { breakers } from './breakers.js';
import { showChanges } from './changes.js';
import { Column } from './column.js';
import { element, find, setChildren } from './dom.js';
import { plural } from './format.js';
import { limits } from './limits.js';
import { shedding } from './shedding.js';
import { holdHeights, isInUse } from './stillness.js';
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

function showFacts({ storage: { kind, isUp }, replicas, silentAt, readOnly }, cards) {
  const changed = cards.filter(({ entry }) => entry.force || entry.override).length;
  const state = kind === 'memory' ? '' : isUp ? ' up' : ' down';
  setChildren(find('#facts'), [
    fact('good', 'Live'),
    fact(isUp ? 'good' : 'bad', STORAGES[kind] + state),
    fact('', plural(replicas, 'replica')),
    ...(silentAt.length > 0 ? [fact('warn', `${silentAt.length} silent`)] : []),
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
  for (const column of columns) column.update(view, missedSeconds);
  if (isStill) for (const column of columns) column.draw();
  else arrange();
  const cards = columns.flatMap((column) => column.cards);
  showFacts(view, cards);
  banner.show(view, cards);
  showChanges(view);
}

function showLost() {
  document.body.classList.toggle('lost', (isLost = true));
  holdHeights(false);
  setChildren(find('#facts'), [fact('bad', 'Not live')]);
  banner.showLost(lastViewAt);
}

filter.addEventListener('input', arrange);
follow(showView, showLost);
