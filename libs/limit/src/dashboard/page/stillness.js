import { find } from './dom.js';

/** A pointer or a focus that has stood still for this long belongs to nobody, as on a wall screen. */
const ABANDONED_MS = 60_000;
/** A finger leaves no pointer behind, and is on its way to the next button for this long. */
const AFTER_TOUCH_MS = 5000;

const lists = find('main');
let [usedAt, touchedAt] = [-Infinity, -Infinity];
let isFinger = false;
let width = innerWidth;

for (const type of ['pointermove', 'pointerdown', 'wheel', 'keydown', 'focusin']) {
  const onUse = ({ pointerType }) => {
    usedAt = Date.now();
    if (pointerType) isFinger = pointerType === 'touch';
    if (pointerType === 'touch') touchedAt = usedAt;
  };
  lists.addEventListener(type, onUse, { passive: true });
}

const wasJustTouched = () => Date.now() - touchedAt < AFTER_TOUCH_MS;

/** A touch screen leaves `:hover` on whatever was tapped last, long after the finger has gone. */
const isPointedAt = (part) => part.matches(':hover') && (!isFinger || wasJustTouched());

/** Whether someone points at this part of the page, or has the keyboard's focus in it. */
export const isAimedAt = (part) =>
  Date.now() - usedAt < ABANDONED_MS && (isPointedAt(part) || part.matches(':has(:focus-visible)'));

/** Whether someone is using the lists. Their cards then keep their order, and stay folded or unfolded. */
export const isInUse = () => find('dialog').open || wasJustTouched() || isAimedAt(lists);

/** Lets no part whose content changes shrink, so that what is below it stays in place; or lets them go. */
export function holdHeights(shouldHold) {
  const parts = [...document.querySelectorAll('.steady')];
  // All are measured before any is set, which takes one layout.
  const heights = parts.map(
    (part) => shouldHold && part.checkVisibility() && part.getBoundingClientRect().height,
  );
  parts.forEach((part, index) => {
    part.style.minHeight = heights[index] ? `${heights[index]}px` : '';
    part.classList.toggle('holding', heights[index] > 0);
  });
}

/** The parts that outlast a view, among which someone can be aiming at one. */
const TARGETS = 'summary, .readings, .actions, .top, .clients form, .client-actions';

/** Makes a change that may take more room, and scrolls by as much, so that what someone is using does not move. */
export function keepingPlace(change) {
  const targets = isInUse()
    ? [...lists.querySelectorAll(TARGETS)].filter((part) => part.checkVisibility())
    : [];
  const topOf = (part) => part.getBoundingClientRect().top;
  const inSight = targets.filter(
    (part) => part.getBoundingClientRect().bottom > 0 && topOf(part) < innerHeight,
  );
  const anchor = inSight.find(isAimedAt) ?? inSight[0];
  const before = anchor && topOf(anchor);
  change();
  const shift = anchor?.checkVisibility() ? topOf(anchor) - before : 0;
  const page = document.documentElement;
  // A page that fits the window could not scroll.
  if (shift > 0) page.style.minHeight = `${scrollY + shift + innerHeight}px`;
  else if (scrollY === 0) page.style.minHeight = '';
  if (shift !== 0) scrollBy(0, shift);
}

addEventListener('resize', ({ target }) => {
  // A phone's address bar changes the height alone, which wraps no text anew.
  if (target.innerWidth !== width) holdHeights(false);
  width = target.innerWidth;
});
