import { IDLE, type KeyState, type Period, type StoredState } from '../key-state.js';
import { ownCopy } from '../stored-key.js';
import { KeyIndex } from './key-index.js';

const PAGE_BITS = 10;
const PAGE_SIZE = 1 << PAGE_BITS;
const IN_PAGE = PAGE_SIZE - 1;
const [SPENT, EXTRA, AT, BLOCKED, IDLE_AT, NUMBERS] = [0, 1, 2, 3, 4, 5];

/** How hard a key is to evict: it was seen once, seen again, refused, or it is blocked or holds slots. */
export const [NEW, USED, REFUSED, PINNED] = [1, 2, 254, 255];

class Page {
  readonly keys = Array.from<string>({ length: PAGE_SIZE }).fill('');
  readonly numbers = new Float64Array(PAGE_SIZE * NUMBERS);
  readonly ranks = new Uint8Array(PAGE_SIZE);
  /** Only a calendar window has them. */
  periods: (Period | undefined)[] | undefined = undefined;
}

/** The keys of one limit. Rows are dense and lie in pages, so growing copies nothing and shrinking frees memory. */
export class KeyTable {
  size = 0;
  /** How many rows have the rank `PINNED`. */
  pinned = 0;
  readonly index = new KeyIndex();
  /** Where the search for a key to evict goes on. */
  hand = 0;
  private readonly pages: Page[] = [];

  /** Gives the new row. Its state is undefined until written. */
  add(key: string): number {
    const row = this.size++;
    const page = (this.pages[row >> PAGE_BITS] ??= new Page());
    this.index.add((page.keys[row & IN_PAGE] = ownCopy(key)), row);
    page.ranks[row & IN_PAGE] = NEW;
    return row;
  }

  /** The last row moves into the one that is freed. */
  remove(row: number): void {
    const last = --this.size;
    const [from, to] = [this.pages[last >> PAGE_BITS], this.pages[row >> PAGE_BITS]];
    const [fromAt, toAt] = [last & IN_PAGE, row & IN_PAGE];
    this.index.delete(to.keys[toAt]);
    if (to.ranks[toAt] === PINNED) this.pinned--;
    if (row !== last) {
      for (let i = 0; i < NUMBERS; i++) to.numbers[toAt * NUMBERS + i] = from.numbers[fromAt * NUMBERS + i];
      to.ranks[toAt] = from.ranks[fromAt];
      if (from.periods) (to.periods ??= [])[toAt] = from.periods[fromAt];
      this.index.move((to.keys[toAt] = from.keys[fromAt]), row);
    }
    from.keys[fromAt] = '';
    // One spare page stays, or a table at a page's edge would make and drop it with every key.
    if (this.pages.length > (last >> PAGE_BITS) + 2) this.pages.pop();
  }

  /** Fills in the state. Gives the key's row, which holds until any key is added or removed. */
  load(key: string, state: KeyState): number | undefined {
    const row = this.index.get(key);
    if (row === undefined) return void state.load(IDLE);
    const { numbers, periods } = this.pages[row >> PAGE_BITS];
    const start = (row & IN_PAGE) * NUMBERS;
    state.spent = numbers[start + SPENT];
    state.extra = numbers[start + EXTRA];
    state.at = numbers[start + AT];
    state.blocked = numbers[start + BLOCKED];
    state.period = periods?.[row & IN_PAGE];
    state.changed = false;
    return row;
  }

  /** With no state, the row keeps the one that it has. */
  update(row: number, state: StoredState | undefined, idleAt: number, rank: number): void {
    const page = this.pages[row >> PAGE_BITS];
    const { numbers } = page;
    const start = (row & IN_PAGE) * NUMBERS;
    numbers[start + IDLE_AT] = idleAt;
    if (page.ranks[row & IN_PAGE] !== rank) this.setRank(row, rank);
    if (!state) return;
    numbers[start + SPENT] = state.spent;
    numbers[start + EXTRA] = state.extra;
    numbers[start + AT] = state.at;
    numbers[start + BLOCKED] = state.blocked;
    if (state.period) (page.periods ??= [])[row & IN_PAGE] = state.period;
  }

  idleAt(row: number): number {
    return this.pages[row >> PAGE_BITS].numbers[(row & IN_PAGE) * NUMBERS + IDLE_AT];
  }

  rank(row: number): number {
    return this.pages[row >> PAGE_BITS].ranks[row & IN_PAGE];
  }

  setRank(row: number, rank: number): void {
    const { ranks } = this.pages[row >> PAGE_BITS];
    this.pinned += Number(rank === PINNED) - Number(ranks[row & IN_PAGE] === PINNED);
    ranks[row & IN_PAGE] = rank;
  }
}
