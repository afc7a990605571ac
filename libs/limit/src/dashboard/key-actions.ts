import { randomUUID } from 'node:crypto';
import { Injectable } from '@nestjs/common';
import ms from 'ms';
import { parse } from '../config/problems.js';
import { positiveDuration } from '../config/values.js';
import type { KeySnapshot } from '../limits/limit-snapshot.js';
import { LimiterRegistry } from '../limits/limiter-registry.js';
import { Runtime } from '../runtime.js';
import { ChangeLog } from './change-log.js';
import { FleetMemory } from './fleet-memory.js';
import { Keys, keySchema } from './keys.js';
import type { Change } from './report.js';

interface KeyAction {
  readonly name: string;
  readonly action: 'block' | 'unblock' | 'reset-key';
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
    const remark = used ? `It had used ${used.toLocaleString('en')}, which is forgotten.` : undefined;
    return { line: { to: 'reset-a-key', used }, remark };
  }
  if (action === 'unblock') {
    const wasFree = blockedForMs === 0 && !before!.degraded;
    return wasFree
      ? { remark: 'It was not blocked, so nothing has changed.' }
      : { line: { to: 'unblocked-a-key' } };
  }
  if (!blockedForMs || blockedForMs <= duration!)
    return { line: { to: 'blocked-a-key', durationMs: duration } };
  return {
    line: { to: 'left-a-key-blocked', durationMs: blockedForMs },
    remark: `It stays blocked for ${ms(blockedForMs, { long: true })}, as it was. To shorten that, unblock it first.`,
  };
}

/** Blocks, unblocks and resets a client's key, and tells what holds afterwards. */
@Injectable()
export class KeyActions {
  constructor(
    private readonly runtime: Runtime,
    private readonly limiters: LimiterRegistry,
    private readonly keys: Keys,
    private readonly changeLog: ChangeLog,
    private readonly memory: FleetMemory,
  ) {}

  async perform(request: KeyAction): Promise<string | undefined> {
    const { name, action, isExact, duration } = request;
    const { clock, session } = this.runtime;
    const limiter = this.limiters.get(name);
    const key = this.keys.keyOf(parse(keySchema, request.key, 'key'), isExact);
    const before = await limiter.inspect(key).catch(() => undefined);
    if (action === 'block') await limiter.block(key, parse(positiveDuration, duration, 'duration'));
    else await (action === 'unblock' ? limiter.unblock(key) : limiter.reset(key));

    const { line, remark } = effectOf(request, before);
    if (line) {
      this.changeLog.note({ at: clock.now(), stamp: randomUUID(), limit: name, ...line });
      // No other replica knows of it, and no page need be open.
      this.memory.lines([this.changeLog.latest(clock.now())]);
    }
    const reach = session.isUp ? undefined : 'It holds on this replica alone until the storage is back.';
    return [remark, reach].filter(Boolean).join(' ') || undefined;
  }
}
