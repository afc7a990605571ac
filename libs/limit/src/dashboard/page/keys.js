import { ask } from './actions.js';
import { element, figure, find, setChildren, setText } from './dom.js';
import { fieldList, number, timeOfDay, timeSpan } from './format.js';
import { post } from './requests.js';
import { isAimedAt } from './stillness.js';

/** Each reading asks every replica, so it is not made for each view. */
const REFRESH_MS = 5000;
/** A key too long to keep is listed by its hash, which cannot be looked up. */
const HASHED = /^##?[0-9a-f]{64}$/;

/** Calls `read` when it is due, and only for a tab that someone can see. */
function everyFewSeconds(read) {
  let dueAt = 0;
  return async () => {
    if (document.hidden || Date.now() < dueAt) return;
    dueAt = Infinity;
    await read();
    dueAt = Date.now() + REFRESH_MS;
  };
}

/** Isolated, so that a key's direction marks cannot reorder the text around it. */
const keyText = (key) => element('bdi', {}, key || '(empty)');

/** The keys of a breaker whose circuits are not closed. */
export class OpenKeys {
  #refresh = everyFewSeconds(async () => {
    const { keys = [], hasMore, problem } = await post('keys', { kind: 'breaker', name: this.name });
    const more = problem ?? (hasMore && 'and more');
    const items = [...keys.map(keyText), more && element('small', {}, more)].filter(Boolean);
    setChildren(
      this.list,
      items.map((item) => element('li', {}, item)),
    );
  });

  constructor(card, name) {
    this.name = name;
    this.list = element('ul', { className: 'open-keys', ariaLabel: 'Open keys' });
    find('.figures', card).after(this.list);
  }

  draw({ keyed }) {
    this.list.hidden = keyed.open === 0;
    if (!this.list.hidden) void this.#refresh();
  }
}

/** A limit's heaviest keys, and one client's standing, with the means to block and unblock it. */
export class Clients {
  root = find('#clients').content.firstElementChild.cloneNode(true);
  #entry;
  #type;
  /** What was looked up last, and the key that the app took it for. */
  #query;
  #key;
  #refresh = everyFewSeconds(() =>
    Promise.all([this.#entry.tracksKeys && this.#readTop(), this.#query && this.#lookUp(this.#query)]),
  );

  constructor(card, name, type) {
    this.#type = type;
    find('.body', card).append(this.root);
    const input = this.#part('input');
    input.ariaLabel = `Key or address in ${name}`;
    this.#part('form').addEventListener('submit', (event) => {
      event.preventDefault();
      if (input.value.trim()) void this.#lookUp({ key: input.value.trim() });
    });
    this.#part('tbody').addEventListener('click', ({ target }) => {
      const key = target.closest('button')?.value;
      if (key === undefined) return;
      input.value = key;
      void this.#lookUp({ key, isExact: true });
    });
    this.#part('.client-actions').addEventListener(
      'click',
      ({ target }) => target.value && this.#act(target.value),
    );
  }

  draw(entry, readOnly) {
    this.#entry = entry;
    this.root.hidden = !entry.settings;
    this.#part('.top').hidden = !entry.tracksKeys;
    this.#part('.client-actions').hidden = readOnly || this.#key === undefined;
    this.readOnly = readOnly;
    void this.#refresh();
  }

  #part(selector) {
    return find(selector, this.root);
  }

  async #readTop() {
    const { keys = [], problem } = await post('keys', { kind: 'limit', name: this.#entry.name });
    const rows = this.#part('tbody');
    if (rows.children.length > 0 && isAimedAt(this.#part('.top'))) return;
    setChildren(rows, keys.map(row));
    setText(this.#part('.top p'), problem ?? (keys.length > 0 ? '' : 'No calls in the last few minutes.'));
  }

  async #lookUp(query) {
    const isNew = query !== this.#query;
    this.#query = query;
    const { client, problem } = await post('keys', { kind: 'limit', name: this.#entry.name, ...query });
    if (query !== this.#query) return;
    this.#key = client?.key;
    // The operator has asked for this, so it may take the room that it needs.
    if (isNew) this.#part('.client').style.height = '';
    setText(this.#part('.problem'), problem ?? '');
    setChildren(this.#part('dl'), client ? standing(client).filter(Boolean).map(figure) : []);
    this.#part('.client-actions').hidden = this.readOnly || !client;
  }

  #act(action) {
    ask(action, { type: this.#type, entry: this.#entry, key: this.#key }, ({ hasFailed, text }) =>
      hasFailed ? setText(this.#part('.problem'), text) : this.#lookUp({ ...this.#query }),
    );
  }
}

const row = ({ key, calls, refused }) =>
  element(
    'tr',
    {},
    element(
      'td',
      {},
      HASHED.test(key) ? `A long key, ${key.slice(0, 9)}…` : element('button', { value: key }, keyText(key)),
    ),
    element('td', {}, number(calls)),
    element('td', { className: refused > 0 ? 'warn' : '' }, number(refused)),
  );

function standing({ key, limit, remaining, used, resetAfterMs, blockedForMs, own, degraded }) {
  const exact = (count) => count.toLocaleString('en', { maximumFractionDigits: 1 });
  const blockedUntil = Date.now() + blockedForMs;
  const until = () =>
    blockedForMs < 43_200_000
      ? timeOfDay(blockedUntil)
      : new Date(blockedUntil).toLocaleString([], { hourCycle: 'h23' });
  return [
    ['Key', keyText(key)],
    // JSON has `null` for `Infinity`.
    ['Left', limit === null ? 'no limit' : `${exact(remaining)} of ${exact(limit)}`],
    used > 0 && ['Used', exact(used)],
    resetAfterMs > 0 && ['Resets in', timeSpan(resetAfterMs)],
    ['Blocked', blockedForMs > 0 ? element('span', { className: 'bad' }, `until ${until()}`) : 'no'],
    own && ['Its own settings', fieldList(own)],
    degraded && ['Source', 'this replica alone, as Redis is unavailable'],
  ];
}
