import { Injectable } from '@nestjs/common';
import ms from 'ms';
import { randomUUID } from 'node:crypto';
import { isIP } from 'node:net';
import { z } from 'zod';
import { BreakerRegistry } from '../breakers/breaker-registry.js';
import { parse } from '../config/problems.js';
import { choice, fields, flag, positiveDuration, value } from '../config/values.js';
import { LimiterRegistry } from '../limits/limiter-registry.js';
import type { KeySnapshot } from '../limits/limiter.js';
import { Runtime } from '../runtime.js';
import { ChangeLog } from './change-log.js';
import type { Change } from './report.js';
import { fieldsText } from './settings-text.js';

const MOST_HEAVY_KEYS = 10;
const MOST_OPEN_KEYS = 100;
const LONGEST_KEY = 1000;
const OPEN_KEYS = 'open-keys';
export const KEY_ACTIONS = ['block', 'unblock', 'reset-key'] as const;

export const nameSchema = value('the name of a limit or a breaker', (input) =>
  typeof input === 'string' ? input : undefined,
);

export const keySchema = value(`a key or an address, of up to ${LONGEST_KEY} characters`, (input) => {
  const key = Number.isFinite(input) ? String(input) : input;
  return typeof key === 'string' && key.length <= LONGEST_KEY ? key : undefined;
});

const questionSchema = fields({
  kind: choice('limit', 'breaker'),
  name: nameSchema,
  key: keySchema.optional(),
  isExact: flag.default(false),
});

interface KeyAction {
  readonly name: string;
  readonly action: (typeof KEY_ACTIONS)[number];
  readonly key?: string;
  readonly isExact: boolean;
  readonly duration?: number;
}

/** What an action came to: its line among the latest changes, if it changed anything, and what else to say. */
interface Effect {
  readonly line?: Pick<Change, 'to' | 'durationMs' | 'used'>;
  readonly remark?: string;
}

/** `before` is missing if the storage could not say. */
function effectOf({ action, duration }: KeyAction, before: KeySnapshot | undefined): Effect {
  const { blockedForMs, used } = before ?? {};
  if (action === 'reset-key') {
    if (!before || before.degraded)
      return { line: { to: 'reset-a-key' }, remark: 'What it had used could not be read, and is forgotten.' };
    const remark = used ? `It had used ${used.toLocaleString('en')}, which is forgotten.` : undefined;
    return { line: { to: 'reset-a-key', used }, remark };
  }
  if (action === 'unblock') {
    if (blockedForMs !== 0 || before!.degraded) return { line: { to: 'unblocked-a-key' } };
    return { remark: 'It was not blocked, so nothing has changed.' };
  }
  if (!blockedForMs || blockedForMs <= duration!)
    return { line: { to: 'blocked-a-key', durationMs: duration } };
  return {
    line: { to: 'left-a-key-blocked', durationMs: blockedForMs },
    remark: `It stays blocked for ${ms(blockedForMs, { long: true })}, as it was. To shorten that, unblock it first.`,
  };
}

/** Looks up clients' keys and acts on them. Keys leave a replica only in answer to a page's question. */
@Injectable()
export class Keys {
  constructor(
    private readonly runtime: Runtime,
    private readonly limiters: LimiterRegistry,
    private readonly changeLog: ChangeLog,
    breakers: BreakerRegistry,
  ) {
    const openKeys = (name: unknown): string[] => {
      const breaker = breakers.snapshots().find((each) => each.name === name);
      // One more than is shown, so that the page knows when there are more.
      return (breaker?.openKeys() ?? []).sort().slice(0, MOST_OPEN_KEYS + 1);
    };
    runtime.onStop(runtime.session.storage.bus.answer(OPEN_KEYS, openKeys));
  }

  async answer(body: unknown): Promise<object> {
    const { kind, name, key, isExact } = parse(questionSchema, body);
    if (kind === 'breaker') return this.openKeys(name);
    if (key === undefined) return { keys: await this.heaviest(name) };
    return { client: await this.client(name, this.keyOf(key, isExact)) };
  }

  /** Gives what there is to say of how the key stands afterwards. */
  async act(request: KeyAction): Promise<string | undefined> {
    const { name, action, isExact, duration } = request;
    const { clock, session } = this.runtime;
    const limiter = this.limiters.get(name);
    const key = this.keyOf(parse(keySchema, request.key, 'key'), isExact);
    const before = await limiter.inspect(key).catch(() => undefined);
    if (action === 'block') await limiter.block(key, parse(positiveDuration, duration, 'duration'));
    else await (action === 'unblock' ? limiter.unblock(key) : limiter.reset(key));

    const { line, remark } = effectOf(request, before);
    if (line) {
      this.changeLog.note({ at: clock.now(), stamp: randomUUID(), limit: name, ...line });
      // No other replica knows of it, and no page need be open.
      this.changeLog.share([this.changeLog.latest(clock.now())]);
    }
    const reach = session.isUp ? undefined : 'It holds on this replica alone until the storage is back.';
    const isBare = limiter.limit.declared.settings.perHandler && limiter.limit.ownerOf(key) === key;
    const form =
      isBare && `No request has this key, as the limit counts by handler. Write it as Class.method:${key}.`;
    return [form, remark, reach].filter(Boolean).join(' ') || undefined;
  }

  /** An address stands for the key that the guard gives it, which for IPv6 is that of its network. */
  private keyOf(text: string, isExact: boolean): string {
    return !isExact && isIP(text.trim()) ? this.limiters.keyOfAddress(text.trim()) : text;
  }

  private async openKeys(breaker: string): Promise<{ keys: string[]; hasMore: boolean }> {
    const answers = await this.runtime.session.storage.bus.ask(OPEN_KEYS, breaker);
    const keys = new Set(answers.flatMap((answer) => z.array(z.string()).safeParse(answer).data ?? []));
    return { keys: [...keys].sort().slice(0, MOST_OPEN_KEYS), hasMore: keys.size > MOST_OPEN_KEYS };
  }

  /** The most refused keys, and after them the busiest. */
  private async heaviest(limit: string) {
    const limiter = this.limiters.get(limit);
    const [refused, busiest] = await Promise.all([
      limiter.top({ by: 'refused', count: MOST_HEAVY_KEYS }),
      limiter.top({ by: 'calls', count: MOST_HEAVY_KEYS }),
    ]);
    const others = busiest.filter(({ key }) => !refused.some((listed) => listed.key === key));
    return [...refused, ...others].slice(0, MOST_HEAVY_KEYS);
  }

  private async client(limit: string, key: string) {
    const { own, ...standing } = await this.limiters.get(limit).inspect(key);
    const resetsAt = Math.round(this.runtime.clock.now() + standing.resetAfterMs);
    return { ...standing, key, resetsAt, own: own && fieldsText(own) };
  }
}
