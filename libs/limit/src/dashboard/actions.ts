import { Injectable } from '@nestjs/common';
import type { z } from 'zod';
import { BreakerRegistry } from '../breakers/breaker-registry.js';
import { parse } from '../config/problems.js';
import { choice, fields, flag, isPlainObject, isUnset, positiveDuration, value } from '../config/values.js';
import { LimiterRegistry } from '../limits/limiter-registry.js';
import { hashKey, log, show } from '../log.js';
import { Runtime } from '../runtime.js';
import { Shedder } from '../shedding/shedder.js';
import { SHEDDING_ID } from './change-log.js';
import type { Answer } from './http.js';
import { KeyActions } from './key-actions.js';
import { keySchema, nameSchema } from './keys.js';
import { fieldsText } from './settings-text.js';
import type { PageOptions } from './viewers.js';

const ON_A_KEY = ['block', 'unblock', 'reset-key'] as const;

const actionSchema = fields({
  kind: choice('limit', 'breaker', 'shedding'),
  name: nameSchema.default(''),
  action: choice('force-open', 'force-closed', 'reset', 'override', 'restore', ...ON_A_KEY),
  key: keySchema.optional(),
  isExact: flag.default(false),
  duration: positiveDuration.optional(),
  fields: value('an object of settings', (input) => (isPlainObject(input) ? input : undefined)).default({}),
  replaces: value('the stamp of the live change in force, or null for none', (input) =>
    input === null || typeof input === 'string' ? input : undefined,
  ).optional(),
}).refine(({ kind, name }) => name !== '' || kind === 'shedding', {
  path: ['name'],
  error: 'expected the name of a limit or a breaker',
});

type Action = z.output<typeof actionSchema>;

const TAKES: Record<Action['kind'], Action['action'][]> = {
  limit: ['override', 'restore', ...ON_A_KEY],
  breaker: ['force-open', 'force-closed', 'reset', 'override', 'restore'],
  shedding: ['override', 'restore'],
};
const TITLES = { limit: 'A limit', breaker: 'A breaker', shedding: 'Load shedding' };

export const KEYS_HIDDEN: Answer = {
  statusCode: 403,
  message: 'This dashboard does not show keys: give it the option showKeys',
};

const isOnKey = ({ action }: Action): boolean => ON_A_KEY.some((each) => each === action);

/** Carries out what an operator asks for, through the methods that code would call. */
@Injectable()
export class Actions {
  private lastTurn: Promise<unknown> = Promise.resolve();

  constructor(
    private readonly runtime: Runtime,
    private readonly limiters: LimiterRegistry,
    private readonly breakers: BreakerRegistry,
    private readonly shedder: Shedder,
    private readonly keyActions: KeyActions,
  ) {}

  async perform(body: unknown, { showKeys }: PageOptions): Promise<Answer> {
    const action = parse(actionSchema, body);
    if (isOnKey(action) && !showKeys) return KEYS_HIDDEN;
    if (action.replaces === undefined) return this.carryOut(action);
    // One at a time, so that the second of two operators meets the change of the first.
    const turn = this.lastTurn.then(() => this.replace(action));
    this.lastTurn = turn.catch(() => {});
    return turn;
  }

  /** Acts only if the live change in force is the one that the operator has seen. */
  private async replace(action: Action): Promise<Answer> {
    const inForce = this.inForce(action);
    if ((inForce?.stamp ?? null) !== action.replaces)
      return { statusCode: 409, message: 'It has changed meanwhile', inForce };
    return { ...(await this.carryOut(action)), inForce: this.inForce(action) };
  }

  /** The override or the forced state that the action would replace. */
  private inForce({ kind, name, action }: Action) {
    const isOverride = action === 'override' || action === 'restore';
    const id = kind === 'shedding' ? SHEDDING_ID : `${isOverride ? kind : 'force'}:${name}`;
    const change = this.runtime.changes.inForce(id);
    if (!change || change.value === 'reset') return undefined;
    const what = isOverride ? { fields: fieldsText(change.value) } : { state: change.value };
    return { ...what, stamp: change.stamp, endsInMs: change.remainingMs() };
  }

  private async carryOut(request: Action): Promise<Answer> {
    const { kind, name, action, key, duration, fields } = request;
    const taken = TAKES[kind];
    if (!taken.includes(action))
      throw new Error(`${TITLES[kind]} takes ${taken.map(show).join(' or ')}, not '${action}'`);
    if (key !== undefined && !isOnKey(request)) throw new Error(`The action '${action}' takes no key`);
    const remark = await this.call(request);

    const details = [
      kind === 'shedding' ? 'load shedding' : `the ${kind} ${show(name)}`,
      key !== undefined && `and the key ${hashKey(key)}`,
      action === 'override' && `with ${show(fields)}`,
      duration && `for ${duration} ms`,
    ];
    log.warn(
      `From the dashboard: ${action} on ${details.filter(Boolean).join(' ')}${remark ? `. ${remark}` : ''}`,
    );
    return { statusCode: 200, message: remark ?? 'Done' };
  }

  /**
   * Gives what there is to say beyond "Done". The methods check the duration themselves, so a missing one is refused
   * in the same words as in code.
   */
  private call(request: Action): Promise<string | void> {
    const { name, action, duration, fields } = request;
    switch (action) {
      case 'override':
        if (Object.values(fields).every(isUnset)) throw new Error('An override needs at least one setting');
        return this.overridable(request).override(fields, duration!);
      case 'restore':
        return this.overridable(request).restore();
      case 'reset':
        return this.breakers.get(name).reset();
      case 'force-open':
      case 'force-closed':
        return this.breakers.get(name).force(action === 'force-open' ? 'open' : 'closed', duration!);
      case 'block':
      case 'unblock':
      case 'reset-key':
        return this.keyActions.perform({ ...request, action });
    }
  }

  private overridable({ kind, name }: Action) {
    if (kind === 'shedding') return this.shedder;
    return kind === 'limit' ? this.limiters.get(name) : this.breakers.get(name);
  }
}
