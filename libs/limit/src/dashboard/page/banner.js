import { element, find, keepingFocus, setChildren, setText } from './dom.js';
import { plural, storageName, timeOfDay } from './format.js';

const TITLE = document.title;
const MOST_LINKS = 6;
/** Worst first. */
const TONES = ['bad', 'warn', 'held'];

const APART =
  "On this storage, circuits, top keys and figures are each replica's own. These are one replica's.";

const text = (content) => element('span', {}, content);

/** Says what is wrong now, in the banner and in the tab's title and icon. */
export class Banner {
  /** A card keeps its button while the words on it change, or a click or the keyboard's focus would be lost. */
  #links = new WeakMap();
  #onLink;

  constructor(onLink) {
    this.#onLink = onLink;
  }

  show(view, cards) {
    const troubled = TONES.flatMap((tone) =>
      cards.filter(({ status }) => status.trouble && status.tone === tone),
    );
    const troubles = [...fleetTroubles(view), ...cardTroubles(troubled)];
    const reach = view.storage.isApart ? [text(APART)] : [];
    if (troubles.length === 0)
      return say('good', 'All clear', [text('No circuit is open, and no limit is refusing.'), ...reach]);
    say(
      TONES.find((tone) => troubles.some((trouble) => trouble.tone === tone)),
      troubles
        .map(({ headline }) => headline)
        .join(', ')
        .replace(/^./, (first) => first.toUpperCase()),
      [
        ...troubled.slice(0, MOST_LINKS).map((card) => this.#linkTo(card)),
        troubled.length > MOST_LINKS && text(`and ${troubled.length - MOST_LINKS} more`),
        ...troubles.flatMap(({ details = [] }) => details.map(text)),
        ...reach,
      ].filter(Boolean),
    );
  }

  showLost(lastViewAt) {
    const age = lastViewAt ? `The figures below are from ${timeOfDay(lastViewAt)}. ` : '';
    say('bad', 'Connection lost', [text(`${age}Trying again; if you were signed out, reload.`)]);
  }

  #linkTo(card) {
    const { name, type, status } = card;
    const link =
      this.#links.get(card) ??
      element('button', { onclick: () => this.#onLink(card) }, text(name), type.noun && element('small'));
    this.#links.set(card, link);
    if (type.noun) setText(find('small', link), ` ${[type.noun, status.detail].filter(Boolean).join(', ')}`);
    return link;
  }
}

function fleetTroubles({ enabled, storage, silentAt, replicas }) {
  return [
    !enabled && { tone: 'warn', headline: 'Limits and breakers are switched off' },
    !storage.isUp && {
      tone: 'bad',
      headline: `${storageName(storage)} is down`,
      details: ['Other replicas may be missing from this page, and actions may fail.'],
    },
    silentAt.length > 0 && {
      tone: 'warn',
      headline: `${plural(silentAt.length, 'replica')} went silent`,
      details: [
        `Missing: ${silentAt.length} of ${replicas + silentAt.length} replicas.`,
        `Last heard at ${timeOfDay(Math.max(...silentAt))}. The figures are from ${plural(replicas, 'replica')}.`,
      ],
    },
  ].filter(Boolean);
}

/** A card's `trouble` is a noun and what is the matter with it. Cards with the same trouble are counted together. */
function cardTroubles(cards) {
  const troubles = new Map();
  for (const { status } of cards) {
    const [noun, matter] = status.trouble;
    const count = (troubles.get(matter + noun)?.count ?? 0) + 1;
    const headline = noun ? `${plural(count, noun)} ${matter}` : matter;
    troubles.set(matter + noun, { tone: status.tone, count, headline });
  }
  return troubles.values();
}

function say(tone, headline, details) {
  const banner = find('#verdict');
  for (const each of [...TONES, 'good']) banner.classList.toggle(each, each === tone);
  setText(find('#headline'), headline);
  keepingFocus(() => setChildren(find('#detail'), details));
  document.title = `${headline} · ${TITLE}`;
  // A tab in the background shows little but its icon.
  const fill = getComputedStyle(banner).getPropertyValue('--fill');
  const dot = `<svg xmlns="http://www.w3.org/2000/svg" viewBox="-8 -8 16 16"><circle r="7" fill="${fill}"/></svg>`;
  const [icon, href] = [find('link[rel=icon]'), `data:image/svg+xml,${encodeURIComponent(dot)}`];
  if (icon.href !== href) icon.href = href;
}
