import { Injectable } from '@nestjs/common';
import type { z } from 'zod';
import { BreakerRegistry } from '../breakers/breaker-registry.js';
import { isPlainObject, isUnset } from '../config/literal.js';
import { parse } from '../config/problems.js';
import { choice, fields, flag, positiveDuration, value } from '../config/values.js';
import { LimiterRegistry } from '../limits/limiter-registry.js';
import { hashKey, log, show } from '../log.js';
import { Runtime } from '../runtime.js';
import { Shedder } from '../shedding/shedder.js';
import { SHEDDING_ID } from './change-log.js';
import type { Answer } from './http.js';
import { KEY_ACTIONS, Keys, keySchema, nameSchema } from './keys.js';
import { fieldsText } from './settings-text.js';

const actionSchema = fields({
  kind: choice('limit', 'breaker', 'shedding'),
  name: nameSchema.default(''),
  action: choice('force-open', 'force-closed', 'reset', 'override', 'restore', ...KEY_ACTIONS),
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
/** Gives what there is to say beyond "Done". */
type Method = () => Promise<string | void>;

const TITLES = { limit: 'A limit', breaker: 'A breaker', shedding: 'Load shedding' };

export const KEYS_HIDDEN: Answer = {
  statusCode: 403,
  message: 'This dashboard does not show keys: give it the option showKeys',
};

const isOnKey = ({ action }: Action): boolean => KEY_ACTIONS.some((each) => each === action);

/** Carries out what an operator asks for, through the methods that code would call. */
@Injectable()
export class Actions {
  private lastTurn: Promise<unknown> = Promise.resolve();

  constructor(
    private readonly runtime: Runtime,
    private readonly limiters: LimiterRegistry,
    private readonly breakers: BreakerRegistry,
    private readonly shedder: Shedder,
    private readonly keys: Keys,
  ) {}

  async perform(body: unknown, showKeys: boolean): Promise<Answer> {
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
    const methods = this.methodsFor(request);
    const method = methods[action];
    if (!method)
      throw new Error(
        `${TITLES[kind]} takes ${Object.keys(methods).map(show).join(' or ')}, not '${action}'`,
      );
    if (key !== undefined && !isOnKey(request)) throw new Error(`The action '${action}' takes no key`);
    const remark = await method();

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

  /** They check the duration themselves, so a missing one is refused in the same words as in code. */
  private methodsFor(request: Action): Partial<Record<Action['action'], Method>> {
    const { kind, name, duration, fields } = request;
    const breaker = () => this.breakers.get(name);
    const target = { limit: () => this.limiters.get(name), breaker, shedding: () => this.shedder }[kind];
    const override: Method = () => {
      if (Object.values(fields).every(isUnset)) throw new Error('An override needs at least one setting');
      return target().override(fields, duration!);
    };
    const onKey = KEY_ACTIONS.map((action) => [action, () => this.keys.act({ ...request, action })]);
    return {
      ...(kind === 'breaker' && {
        'force-open': () => breaker().force('open', duration!),
        'force-closed': () => breaker().force('closed', duration!),
        reset: () => breaker().reset(),
      }),
      override,
      restore: () => target().restore(),
      ...(kind === 'limit' && Object.fromEntries(onKey)),
    };
  }
}
