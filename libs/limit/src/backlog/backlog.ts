import { setImmediate } from 'node:timers/promises';
import type { EventHub } from '../events.js';
import { storedKey } from '../storage/stored-key.js';
import type { Clock } from '../time/clock.js';
import { Drops } from './drops.js';
import type { Lane, Waiter } from './lane.js';
import { Room } from './room.js';
import type { PolicyKey } from './step.js';

export const idOf = ({ kind, policy, key = '' }: PolicyKey): string =>
  JSON.stringify([kind, policy, storedKey(key)]);

/** The events of one app that are on their way to a handler. Each makes its own way, in `stay.ts`. */
export class Backlog {
  readonly lanes = new Map<string, Lane>();
  /** The first events of the lanes that one key has refused. Only the first of a line waits for a time. */
  readonly lines = new Map<string, Set<Waiter>>();
  readonly held = new Set<Waiter>();
  readonly room = new Room();
  readonly drops: Drops;
  isInUse = false;
  /** While `closing`, only the events that a broker keeps are still held. */
  state: 'open' | 'closing' | 'stopped' = 'open';

  constructor(
    readonly clock: Clock,
    events: EventHub,
  ) {
    this.drops = new Drops(clock, events);
    events.breakers.subscribe(({ name, key, to }) => {
      if (to !== 'open') this.wake({ kind: 'breaker', policy: name, key });
    });
  }

  /** Tells that a key has room sooner than its last refusal said. */
  wake(key: PolicyKey): void {
    if (this.lanes.size === 0) return;
    // A refusal that was decided before the room was made may still be on its way.
    void setImmediate().then(() => firstOf(this.lines.get(idOf(key)))?.wake());
  }

  /** Drops the events that no broker keeps. Handing the others back now would only have them delivered here again. */
  close(): void {
    this.enter('closing');
  }

  async stop(): Promise<void> {
    this.enter('stopped');
    if (this.lanes.size > 0) await setImmediate();
    this.drops.flush();
  }

  private enter(state: Backlog['state']): void {
    this.state = state;
    for (const lane of this.lanes.values()) lane.wakeAll();
  }
}

export const firstOf = (line: Set<Waiter> | undefined): Waiter | undefined => line?.values().next().value;
