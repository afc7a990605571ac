export const find = (selector, within = document) => within.querySelector(selector);

/** Makes an element. A string among the children becomes text, never markup. */
export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}

/** A name that wraps after its dots: `OrdersController.findOne` has no space to break at. */
export const wrappable = (name) => name.split(/(?<=\.)/).flatMap((part) => [part, element('wbr')]);

/** Leaves unchanged text alone, so that it stays selected and a screen reader does not repeat it. */
export function setText(target, text) {
  if (target.textContent !== text) target.textContent = text;
}

/** Replaces only the children that differ, so that the others keep their focus and selection. */
export function setChildren(parent, children) {
  children.forEach((child, index) => {
    const present = parent.children[index];
    if (!present) parent.append(child);
    else if (!present.isEqualNode(child)) present.replaceWith(child);
  });
  while (parent.children.length > children.length) parent.lastElementChild.remove();
}

/** Moving an element takes its focus away, so this gives it back. */
export function keepingFocus(move) {
  const focused = document.activeElement;
  move();
  if (focused !== document.activeElement) focused.focus({ preventScroll: true });
}

/** A labelled value, for a description list. */
export const figure = ([label, ...value]) =>
  element('div', {}, element('dt', {}, label), element('dd', {}, ...value));
