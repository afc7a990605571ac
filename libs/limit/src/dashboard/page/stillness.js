import { find } from './dom.js';

/** A pointer or a focus that has stood still for this long belongs to nobody, as on a wall screen. */
const ABANDONED_MS = 60_000;
/** A finger leaves no pointer behind, and is on its way to the next button for this long. */
const AFTER_TOUCH_MS = 5000;

const lists = find('main');
let [usedAt, touchedAt] = [-Infinity, -Infinity];
let isFinger = false;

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

/** Keeps the height of each part whose content changes, so that what is below it stays in place; or lets them go. */
export function holdHeights(shouldHold) {
  const parts = [...document.querySelectorAll('.steady')];
  // All are measured before any is set, which takes one layout.
  const heights = parts.map(
    (part) => shouldHold && part.checkVisibility() && part.getBoundingClientRect().height,
  );
  parts.forEach((part, index) => (part.style.height = heights[index] ? `${heights[index]}px` : ''));
}

addEventListener('resize', () => holdHeights(false));
