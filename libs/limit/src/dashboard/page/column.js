import { Card } from './card.js';
import { find, keepingFocus, setText } from './dom.js';

/** A longer list is cut short, so that whatever is wrong below it, or beside it, is in sight too. */
const SHORT_LIST = 12;
const alphabet = new Intl.Collator(undefined, { numeric: true });

/** The cards of all limits, or of all breakers, worst first. */
export class Column {
  #cards = new Map();
  #shown = [];
  #filter = '';
  #showsAll = false;

  constructor(root, type) {
    Object.assign(this, { root, type });
    find('.more', root).addEventListener('click', () => {
      this.#showsAll = !this.#showsAll;
      this.arrange(this.#filter);
    });
  }

  get cards() {
    return [...this.#cards.values()].sort((a, b) => a.rank - b.rank || alphabet.compare(a.name, b.name));
  }

  /** Moves nothing: a card that has gone stays in its place until the list is arranged. */
  update(view, missedSeconds) {
    const before = this.#cards;
    this.#cards = new Map();
    for (const entry of this.type.entries(view)) {
      const card = before.get(entry.name) ?? new Card(this.type, entry.name);
      card.update(entry, view, missedSeconds);
      this.#cards.set(entry.name, card);
    }
  }

  draw() {
    for (const card of this.#cards.values()) card.draw();
  }

  arrange(filter) {
    this.#filter = filter;
    const all = this.cards;
    const found = all.filter(({ name }) => name.toLowerCase().includes(filter.trim().toLowerCase()));
    const short = found.filter(
      (card, index) =>
        index < SHORT_LIST || card.needsAttention || card.root.contains(document.activeElement),
    );
    keepingFocus(() => this.#place(this.#showsAll ? found : short, found.length > SHORT_LIST / 2 ? 1 : 2));
    this.draw();

    const more = find('.more', this.root);
    more.hidden = short.length === found.length;
    setText(more, this.#showsAll ? 'Show fewer' : `Show ${found.length - short.length} more`);
    setText(
      find('.count', this.root),
      found.length < all.length ? `${found.length} of ${all.length}` : `${all.length}`,
    );
  }

  /** The first `unfolded` cards are unfolded, unless the viewer has chosen otherwise. */
  #place(shown, unfolded) {
    const list = find('.cards', this.root);
    const focused = document.activeElement;
    for (const card of this.#shown) if (!shown.includes(card)) card.remove();
    this.#shown = shown;
    shown.forEach(({ root, isPinned }, index) => {
      if (list.children[index] !== root) list.insertBefore(root, list.children[index] ?? null);
      if (!isPinned) root.open = index < unfolded || (root.contains(focused) && root.open);
    });
  }
}
