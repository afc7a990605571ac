import { element, find, setText } from './dom.js';
import { describeLiveChange, storageName, timeOfDay } from './format.js';
import { post } from './requests.js';

/** The result of an action shows for this long at most. */
export const RESULT_SHOWN_MS = 30_000;

/** `effect` says what the replicas will do. `changes` is the live change of an entry that the action replaces. */
export const ACTIONS = {
  'force-open': {
    label: 'Force open',
    effect: 'will refuse all calls, and send no probe.',
    done: 'Forced open',
    changes: 'force',
    lasts: true,
  },
  'force-closed': {
    label: 'Force closed',
    effect: 'will let calls through, however many of them fail.',
    done: 'Forced closed',
    changes: 'force',
    lasts: true,
  },
  reset: {
    label: 'Reset',
    effect: 'will end any forced state, close the circuit and forget its failures.',
    done: 'Reset',
    changes: 'force',
  },
  override: {
    label: 'Override',
    effect: 'will use what you fill in. An empty field stays as configured; false turns one off.',
    done: 'Overridden',
    changes: 'override',
    lasts: true,
  },
  restore: {
    label: 'Restore',
    effect: 'will go back to the configured settings.',
    done: 'Restored',
    changes: 'override',
  },
  block: {
    label: 'Block',
    effect: 'will refuse this key.',
    done: 'Blocked',
    lasts: true,
  },
  unblock: {
    label: 'Unblock',
    effect: 'will end the block of this key. What it has spent stays spent; Reset key gives that back.',
    done: 'Unblocked',
  },
  'reset-key': {
    label: 'Reset key',
    effect: 'will end any block of this key, and forget what it has spent, of a quota too.',
    done: 'Reset',
  },
};

const DURATION_FIELDS = [
  'window',
  'openFor',
  'timeout',
  'slowCall',
  'maxRetryAfter',
  'maxWait',
  'warmUp',
  'blockFor',
];

const dialog = find('dialog');
const form = find('form', dialog);
const [error, submit] = [find('#action-error'), find('#action-submit')];
find('#action-cancel').addEventListener('click', () => dialog.close());

/** The action in the form, and the storage as the latest view has it. */
let asked, storage;

export function followStorage(latest) {
  storage = latest;
  if (dialog.open) showEffect();
}

/** During an outage, only an action on a key can be carried out, and on one replica. */
function showEffect() {
  const { effect, changes } = asked;
  const outage = `${storageName(storage)} is down`;
  let text = `Every replica ${effect}`;
  if (!storage.isUp && changes) text = `${outage}, so this will fail until it is back.`;
  else if (!storage.isUp) text = `${outage}, so until it is back only the replica that takes this ${effect}`;
  setText(find('#action-effect'), text);
}

/** On a small screen the form scrolls, and its end may be out of sight. */
function showError(text) {
  error.textContent = text;
  if (text) error.scrollIntoView({ block: 'nearest' });
}

/** An override replaces the one before it, so the form starts with that one's fields. */
function overrideInputs({ settings, override }) {
  return Object.keys({ ...settings, ...override?.fields }).map((name) => {
    const given = override?.fields[name] ?? '';
    const value = lacksUnit(name, given) ? `${given}ms` : given;
    const configured = value ? override.configured[name] : settings[name];
    const placeholder = configured === undefined ? 'as configured' : configured || 'default';
    const input = element('input', { name, value, placeholder, autocomplete: 'off', autocapitalize: 'off' });
    const hint = value && configured !== undefined && element('small', {}, `Configured: ${placeholder}`);
    return element('label', {}, element('span', {}, name), input, hint);
  });
}

/** The app would take a bare number for milliseconds, which nobody who types one means. */
const lacksUnit = (field, text) =>
  (field === 'duration' || DURATION_FIELDS.includes(field)) && Number(text) > 0 && Number(text) < Infinity;

function missingUnit(values) {
  const [field, text] = Object.entries(values).find((entry) => lacksUnit(...entry)) ?? [];
  const number = Number(text);
  return (
    field &&
    `Give ${field === 'duration' ? 'the duration' : field} a unit, such as ${number}s or ${number} min.`
  );
}

const conflict = (inForce, label) =>
  `This has changed since you opened the form. ${inForce ? describeLiveChange(inForce) : 'No live change is in force now.'}\n` +
  `Press ${label} again to go ahead all the same.`;

const typedFields = () => Object.fromEntries([...new FormData(form)].filter(([, value]) => value.trim()));

/**
 * Asks for an action's details and sends it. An error stays in the dialog, beside what was typed.
 * `stamp` is that of the live change which the operator sees, if any, and `client` the standing of a key.
 */
export function ask(action, { type, entry, stamp, client }, onResult) {
  const { label, done, changes, lasts } = ACTIONS[action];
  const key = client?.key;
  asked = ACTIONS[action];
  let replaces = changes && (stamp ?? null);
  find('#action-title').textContent =
    `${label}: ${key === undefined ? entry.name : `${key} in ${entry.name}`}`;
  showEffect();
  find('#action-caution').textContent = type.caution?.(action, entry, client) ?? '';
  find('#action-duration').hidden = !lasts;
  // One form serves every action, and a block's three days must not become a forced state's.
  form.reset();
  find('#action-fields').replaceChildren(...(action === 'override' ? overrideInputs(entry) : []));
  submit.textContent = label;
  error.textContent = '';
  submit.ariaBusy = null;

  form.onsubmit = async function send(event) {
    event.preventDefault();
    if (submit.ariaBusy) return;
    const duration = lasts ? find('#action-duration input').value.trim() : undefined;
    const fields = typedFields();
    showError(missingUnit({ ...fields, duration }) ?? '');
    if (error.textContent) return;

    submit.ariaBusy = 'true';
    const target = { kind: type.kind, name: entry.name, ...(key !== undefined && { key, isExact: true }) };
    const request = { ...target, action, duration, fields, replaces };
    const { statusCode, message, problem, inForce } = await post('actions', request);
    // The operator may have cancelled meanwhile, or begun another action.
    if (dialog.open && form.onsubmit === send) {
      submit.ariaBusy = null;
      if (statusCode === 409) replaces = inForce?.stamp ?? null;
      if (problem) return showError(statusCode === 409 ? conflict(inForce, label) : problem);
      dialog.close();
    }
    if (problem) return onResult({ text: `${label} failed: ${problem}`, hasFailed: true });
    const plainly = `${done}${lasts ? ` for ${duration}` : ''} at ${timeOfDay(Date.now())}.`;
    const text = message === 'Done' ? plainly : message;
    onResult({ text, changes, stamp: inForce?.stamp, replaced: replaces ?? undefined });
  };
  dialog.showModal();
  dialog.scrollTop = 0;
}
