import { ACTIONS, ask, RESULT_SHOWN_MS } from './actions.js';
import { Chart } from './chart.js';
import { element, figure, find, setChildren, setText, wrappable } from './dom.js';
import { describeLiveChange, fieldList, perSecond } from './format.js';
import { History } from './history.js';
import { drawSparkline } from './sparkline.js';

const RANKS = { bad: 0, warn: 1, held: 2, shaky: 3, busy: 4, idle: 5 };
/** A card stays high for this long after things get better, though below whatever is wrong now. */
const KEEPS_RANK_MS = 20_000;
/** A view that was made before an action can arrive for this long after it. */
const VIEW_LAG_MS = 1500;

/** One limit or breaker: a line that unfolds into its chart, figures and actions. */
export class Card {
  root = find('#card').content.firstElementChild.cloneNode(true);
  rank = RANKS.idle;
  /** Set once the viewer has folded or unfolded it, or acted on it. The page then leaves it as it is. */
  isPinned = false;
  #rankedAt = 0;
  #pointedSecond = null;
  #chart;
  #result;
  #keys;

  /** `type` is `breakers`, `limits` or `shedding`. */
  constructor(type, name) {
    Object.assign(this, { type, name, history: new History(type.series) });
    this.#part('h3').append(...wrappable(name));
    this.#part('summary').addEventListener('click', () => (this.isPinned = true));
    this.root.addEventListener('click', ({ target }) => target.matches('.action') && this.#act(target.value));
    this.root.addEventListener('input', () => (this.isPinned = true));
    this.root.addEventListener('toggle', () => this.draw());
  }

  update(entry, view, missedSeconds) {
    this.history.add(entry.perSecond, missedSeconds);
    const rates = this.history.recent();
    const traffic = rates.reduce((sum, rate) => sum + rate);
    const status = this.type.status(entry, rates, view.replicas, this.history);
    Object.assign(this, { entry, status, readOnly: view.readOnly, showsKeys: view.showKeys });
    this.#rerank(traffic);
    if (this.#result && !this.#resultHolds()) this.#result = undefined;

    this.root.className = `card ${status.tone}`;
    setText(this.#part('.badge'), status.label);
    setText(this.#part('.mark'), entry.override ? 'Overridden' : '');
    setText(
      this.#part('.traffic'),
      traffic > 0 ? perSecond(traffic) : entry.slotsInUse > 0 ? 'in use' : 'idle',
    );
  }

  /** Whether it stays in sight when a long list is cut short. */
  get needsAttention() {
    return this.rank <= RANKS.held || this.isPinned;
  }

  /** Only a card that is on the page is drawn, and only an unfolded one has a chart, so hundreds cost little. */
  draw() {
    const { open, isConnected } = this.root;
    if (isConnected && open) return this.#showBody();
    this.#chart = this.#chart?.destroy();
    if (isConnected) drawSparkline(this.#part('.sparkline'), this.history);
  }

  reveal() {
    this.root.open = true;
    this.#part('summary').focus();
    this.root.scrollIntoView({ block: 'nearest' });
  }

  remove() {
    this.#chart = this.#chart?.destroy();
    this.root.remove();
  }

  #part(selector) {
    return find(selector, this.root);
  }

  #rerank(traffic) {
    const { tone, isShaky } = this.status;
    const activity = this.entry.override ? 'held' : isShaky ? 'shaky' : traffic > 0 ? 'busy' : 'idle';
    const rank = RANKS[tone] ?? RANKS[activity];
    if (rank <= this.rank || Date.now() - this.#rankedAt >= KEEPS_RANK_MS) {
      this.rank = rank;
      this.#rankedAt = Date.now();
    } else this.rank = Math.min(rank, Math.max(this.rank, RANKS.held));
  }

  #showBody() {
    const { entry, type } = this;
    this.#chart ??= new Chart(this.#part('.chart'), type.series, (second) => {
      this.#pointedSecond = second;
      this.#showLegend();
    });
    this.#chart.draw(this.history);
    this.#showLegend();
    setText(this.#part('.note'), this.status.note ?? '');
    setChildren(this.#part('.figures'), type.figures(entry, this.history).filter(Boolean).map(figure));
    setChildren(this.#part('.actions'), this.readOnly ? [] : type.actions(entry).map(button));
    setText(this.#part('output'), this.#result?.text ?? '');
    if (this.showsKeys && type.Keys)
      (this.#keys ??= new type.Keys(this.root, this.name, type)).draw(entry, this.readOnly);

    const override = this.#part('.override');
    // Restore, once used, takes its own button away.
    if (!entry.override && override.contains(document.activeElement)) this.#part('summary').focus();
    override.hidden = !entry.override;
    find('button', override).hidden = this.readOnly;
    setText(find('span', override), entry.override ? describeLiveChange(entry.override) : '');
    const configured = fieldList(entry.override?.configured ?? {});
    setText(find('small', override), configured && `Configured: ${configured}`);
  }

  #showLegend() {
    const { series, seconds } = this.history;
    const rates = seconds[this.#pointedSecond] ?? this.history.recent();
    const items = series.map(({ label, tone, isRare }, index) => {
      const hidden = Boolean(isRare) && !seconds.some((second) => second?.[index] > 0);
      return element(
        'li',
        { className: tone, hidden },
        `${label} `,
        element('b', {}, perSecond(rates[index])),
      );
    });
    setChildren(this.#part('.legend'), items);
  }

  #act(action) {
    this.isPinned = true;
    const { type, entry } = this;
    const { changes } = ACTIONS[action];
    const shown = entry[changes]?.stamp;
    const stamp = this.#lagsBehindResult(changes) ? this.#result.stamp : shown;
    ask(action, { type, entry, stamp }, (result) => {
      this.#result = { ...result, outdated: [shown, result.replaced], at: Date.now() };
      this.draw();
      this.#part('output').scrollIntoView({ block: 'nearest' });
    });
  }

  /** Whether the view still shows a live change from before the last action here. Any other is someone else's, and newer. */
  #lagsBehindResult(changes) {
    const result = this.#result;
    if (result?.changes !== changes || Date.now() - result.at >= VIEW_LAG_MS) return false;
    return result.outdated.includes(this.entry[changes]?.stamp);
  }

  /** A result holds while the live change that it left is the one in force. */
  #resultHolds() {
    const { at, changes, stamp } = this.#result;
    const age = Date.now() - at;
    return age < VIEW_LAG_MS || (age < RESULT_SHOWN_MS && this.entry[changes]?.stamp === stamp);
  }
}

const button = (action) => element('button', { className: 'action', value: action }, ACTIONS[action].label);
