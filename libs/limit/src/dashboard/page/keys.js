import { ask, RESULT_SHOWN_MS } from './actions.js';
import { element, figure, find, setChildren, setText } from './dom.js';
import { dateAndTime, exact, fieldList, number, timeOfDay, timeSpan } from './format.js';
import { post } from './requests.js';
import { isAimedAt, keepingPlace } from './stillness.js';

/** Each reading asks every replica, so it is not made for each view. */
const REFRESH_MS = 5000;
/** A time further off than this is given with its date. */
const HALF_A_DAY_MS = 43_200_000;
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
    keepingPlace(() =>
      setChildren(
        this.list,
        items.map((item) => element('li', {}, item)),
      ),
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
  /** What was looked up last, while the box still holds it. */
  #query;
  #resultAt = 0;
  #refresh = everyFewSeconds(() =>
    Promise.all([this.#entry.tracksKeys && this.#readTop(), this.#query && this.#lookUp(this.#query)]),
  );

  constructor(card, name, type) {
    this.#type = type;
    find('.body', card).append(this.root);
    const input = this.#part('input');
    input.ariaLabel = `Key or address in ${name}`;
    input.addEventListener('input', () => this.#forget());
    this.#part('form').addEventListener('submit', (event) => {
      event.preventDefault();
      if (input.value.trim()) void this.#show({ key: input.value.trim() });
    });
    this.#part('tbody').addEventListener('click', ({ target }) => {
      const key = target.closest('button')?.value;
      if (key === undefined) return;
      input.value = key;
      void this.#show({ key, isExact: true });
    });
    this.#part('.client-actions').addEventListener(
      'click',
      ({ target }) => target.value && this.#act(target.value),
    );
  }

  draw(entry, readOnly) {
    this.#entry = entry;
    this.readOnly = readOnly;
    this.root.hidden = !entry.settings;
    this.#part('.top').hidden = !entry.tracksKeys;
    this.#showActions();
    if (Date.now() - this.#resultAt >= RESULT_SHOWN_MS) setText(this.#part('.result'), '');
    void this.#refresh();
  }

  #part(selector) {
    return find(selector, this.root);
  }

  /** What the box holds, and so what the buttons act on. */
  get #inBox() {
    const key = this.#part('input').value.trim();
    return this.#query ?? (key ? { key } : undefined);
  }

  #showActions() {
    this.#part('.client-actions').hidden = this.readOnly || !this.#inBox;
  }

  /** One key's standing must not stay beside the box that holds another. */
  #forget() {
    this.#query = undefined;
    for (const part of ['dl', '.problem', '.result']) this.#part(part).replaceChildren();
    this.#showActions();
  }

  /** Under someone's aim the rows keep their order, and only their figures change. */
  async #readTop() {
    const { keys = [], problem } = await post('keys', { kind: 'limit', name: this.#entry.name });
    const rows = this.#part('tbody');
    const isHeld = rows.children.length > 0 && isAimedAt(this.#part('.top'));
    keepingPlace(() => {
      if (isHeld) for (const each of rows.children) recount(each, keys);
      else setChildren(rows, keys.map(row));
      setText(this.#part('th span'), isHeld ? 'order paused' : 'last 5 min');
      setText(this.#part('.top p'), problem ?? (keys.length > 0 ? '' : 'No calls in the last few minutes.'));
    });
  }

  /** Looks up what the operator has asked for, and brings it into sight. */
  async #show(query) {
    this.#forget();
    await this.#lookUp(query);
    this.#bringIntoSight();
  }

  #bringIntoSight() {
    for (const part of ['dl', '.client-actions', '.problem', '.result'])
      this.#part(part).scrollIntoView({ block: 'nearest' });
  }

  /** Gives the key's standing, unless it could not be read or another key has been asked for since. */
  async #lookUp(query) {
    this.#query = query;
    const { client, problem } = await post('keys', { kind: 'limit', name: this.#entry.name, ...query });
    if (query !== this.#query) return undefined;
    keepingPlace(() => {
      setText(this.#part('.problem'), problem ?? '');
      setChildren(this.#part('dl'), client ? standing(client, this.#entry).filter(Boolean).map(figure) : []);
      this.#showActions();
    });
    return client;
  }

  /** The form says what the action does to the key as it stands now. */
  async #act(action) {
    const query = this.#inBox;
    const client = await this.#lookUp(query);
    if (!client) return this.#bringIntoSight();
    ask(action, { type: this.#type, entry: this.#entry, client }, async ({ text }) => {
      if (query !== this.#query) return;
      await this.#lookUp(query);
      this.#resultAt = Date.now();
      setText(this.#part('.result'), text);
      this.#bringIntoSight();
    });
  }
}

/** A key that has left the list has no figures. */
function recount({ dataset, cells: [, calls, refused] }, keys) {
  const listed = keys.find(({ key }) => key === dataset.key);
  setText(calls, listed ? number(listed.calls) : '–');
  setText(refused, listed ? number(listed.refused) : '–');
  refused.className = listed?.refused > 0 ? 'warn' : '';
}

function row(listed) {
  const { key } = listed;
  const name = HASHED.test(key)
    ? `A long key, ${key.slice(0, 9)}…`
    : element('button', { value: key }, keyText(key));
  const made = element('tr', {}, element('td', {}, name), element('td'), element('td'));
  made.dataset.key = key;
  recount(made, [listed]);
  return made;
}

function standing(client, { algorithm }) {
  const { key, limit, remaining, used, resetAfterMs, resetsAt, blockedForMs, own, degraded } = client;
  const until = (blockedForMs < HALF_A_DAY_MS ? timeOfDay : dateAndTime)(Date.now() + blockedForMs);
  const isDated = resetAfterMs >= (algorithm === 'calendar-window' ? 1 : HALF_A_DAY_MS);
  return [
    ['Key', keyText(key)],
    // JSON has `null` for `Infinity`.
    ['Left', limit === null ? 'no limit' : `${exact(remaining)} of ${exact(limit)}`],
    used > 0 && ['Used', exact(used)],
    resetAfterMs > 0 && ['Resets in', timeSpan(resetAfterMs)],
    // The app's clock and the storage's differ a little, and midnight must not read as 23:59.
    isDated && ['Resets on', dateAndTime(Math.round(resetsAt / 60_000) * 60_000)],
    ['Blocked', blockedForMs > 0 ? element('span', { className: 'bad' }, `until ${until}`) : 'no'],
    own && ['Its own settings', fieldList(own)],
    degraded && ['Source', 'this replica alone, as the storage is down'],
  ];
}
