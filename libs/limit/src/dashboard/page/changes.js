import { element, find, setChildren, wrappable } from './dom.js';
import { exact, fieldList, latency, plural, timeSpan, words } from './format.js';

const TONES = {
  open: 'bad',
  down: 'bad',
  started: 'bad',
  'forced-open': 'bad',
  'half-open': 'warn',
  'went-silent': 'warn',
  'forced-closed': 'held',
  overridden: 'held',
  'blocked-a-key': 'held',
  'left-a-key-blocked': 'held',
};
/** The live change that caused these has a line of its own. */
const BY_OPERATOR = ['forced', 'force-ended', 'reset'];
/** One replica reports these, though they hold on all. */
const ON_A_KEY = ['blocked-a-key', 'left-a-key-blocked', 'unblocked-a-key', 'reset-a-key'];
const PROBE_RESULTS = ['probe-failed', 'probe-succeeded'];

export function showChanges({ changes, silentForMs, replicas }) {
  const silence = {
    title: plural(silentForMs.length, 'replica'),
    to: 'went-silent',
    agoMs: Math.min(...silentForMs),
  };
  const shown = [...changes, ...(silentForMs.length > 0 ? [silence] : [])]
    .filter(({ reason, isKeyed }) => isKeyed || !BY_OPERATOR.includes(reason))
    .sort((a, b) => a.agoMs - b.agoMs);
  setChildren(
    find('#changes'),
    shown.map((change) => item(change, replicas + silentForMs.length)),
  );
}

function item(change, fleetSize) {
  const {
    title,
    breaker,
    limit,
    isShedding,
    isKeyed,
    agoMs,
    to,
    reason,
    fields,
    durationMs,
    used,
    replicas,
  } = change;
  const isProbe = PROBE_RESULTS.includes(reason);
  const details = [
    reason && words(reason) + (isProbe && durationMs >= 1 ? ` after ${latency(durationMs)}` : ''),
    fields && fieldList(fields),
    !isProbe && durationMs > 0 && `${to === 'stopped' ? 'after' : 'for'} ${timeSpan(durationMs)}`,
    used > 0 && `forgot ${exact(used)} used`,
    isKeyed && 'one key',
    (fleetSize > 1 || replicas > 1) && replicas && !ON_A_KEY.includes(to) && plural(replicas, 'replica'),
  ];
  return element(
    'li',
    { className: TONES[to] ?? 'good' },
    element(
      'span',
      {},
      element('b', {}, ...wrappable(title ?? breaker ?? limit ?? (isShedding ? 'Load shedding' : 'Storage'))),
      (breaker ?? limit) && element('small', {}, breaker ? ' breaker' : ' limit'),
    ),
    element('time', {}, `${timeSpan(agoMs)} ago`),
    element(
      'p',
      {},
      isProbe && 'half-open, then ',
      element('em', {}, to === 'half-open' ? to : words(to)),
      ...details.map((detail) => detail && ` · ${detail}`),
    ),
  );
}
