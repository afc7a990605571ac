import { Injectable } from '@nestjs/common';
import type { z } from 'zod';
import { BreakerRegistry } from '../breakers/breaker-registry.js';
import { parse } from '../config/problems.js';
import { choice, fields, isPlainObject, isUnset, positiveDuration, value } from '../config/values.js';
import { LimiterRegistry } from '../limits/limiter-registry.js';
import { log, show } from '../log.js';
import { Runtime } from '../runtime.js';
import type { Answer } from './http.js';
import { fieldsText } from './settings-text.js';

const actionSchema = fields({
  kind: choice('limit', 'breaker'),
  name: value('the name of a limit or a breaker', (input) => (typeof input === 'string' ? input : undefined)),
  action: choice('force-open', 'force-closed', 'reset', 'override', 'restore'),
  duration: positiveDuration.optional(),
  fields: value('an object of settings', (input) => (isPlainObject(input) ? input : undefined)).default({}),
  replaces: value('the stamp of the live change in force, or null for none', (input) =>
    input === null || typeof input === 'string' ? input : undefined,
  ).optional(),
});

type Action = z.output<typeof actionSchema>;

/** Carries out what an operator asks for, through the methods that code would call. */
@Injectable()
export class Actions {
  private lastTurn: Promise<unknown> = Promise.resolve();

  constructor(
    private readonly runtime: Runtime,
    private readonly limiters: LimiterRegistry,
    private readonly breakers: BreakerRegistry,
  ) {}

  async perform(body: unknown): Promise<Answer> {
    const action = parse(actionSchema, body);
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
    const change = this.runtime.changes.inForce(`${isOverride ? kind : 'force'}:${name}`);
    if (!change || change.value === 'reset') return undefined;
    const what = isOverride ? { fields: fieldsText(change.value) } : { state: change.value };
    return { ...what, stamp: change.stamp, endsInMs: change.remainingMs() };
  }

  private async carryOut({ kind, name, action, duration, fields }: Action): Promise<Answer> {
    const target = kind === 'limit' ? this.limiters.get(name) : this.breakers.get(name);
    // The methods check the duration themselves, so a missing one is refused in the same words as in code.
    if (action === 'override') {
      if (Object.values(fields).every(isUnset)) throw new Error('An override needs at least one setting');
      await target.override(fields, duration!);
    } else if (action === 'restore') await target.restore();
    else if (!('force' in target)) throw new Error(`A limit takes 'override' or 'restore', not '${action}'`);
    else if (action === 'reset') await target.reset();
    else await target.force(action === 'force-open' ? 'open' : 'closed', duration!);

    const details = [action === 'override' && ` with ${show(fields)}`, duration && ` for ${duration} ms`];
    log.warn(`From the dashboard: ${action} on the ${kind} ${show(name)}${details.filter(Boolean).join('')}`);
    return { statusCode: 200, message: 'Done' };
  }
}
