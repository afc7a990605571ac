import type { KeyRef } from '../../storage/operation.js';
import type { Timer } from '../../time/timer-heap.js';
import type { Connection } from '../connection/connection.js';
import { redisKey } from '../keys.js';
import { WAITING_MARK_MS } from './value-formats.js';

/** Finds the slots of a replica that was killed, makes up for a lost message, and renews the waiting mark. */
const POLL_MS = WAITING_MARK_MS / 3;

/** The script names a key here when it frees a slot for which another replica waits. */
export const slotsChannel = ({ prefix }: Connection): string => `${prefix}slots`;

/** Tells those who wait for a slot when to ask again. */
export class SlotHints {
  private readonly watchers = new Map<string, Set<() => void>>();
  private isSubscribed = false;
  private timer?: Timer;

  constructor(private readonly connection: Connection) {}

  /** Gives the way to stop. */
  watch(ref: KeyRef, onFreed: () => void): () => void {
    const key = redisKey(this.connection.prefix, ref);
    const watchers = this.watchers.get(key) ?? new Set();
    this.watchers.set(key, watchers.add(onFreed));
    this.subscribe();
    this.pollLater();
    return () => {
      if (watchers.delete(onFreed) && watchers.size === 0) this.watchers.delete(key);
    };
  }

  freedHere(ref: KeyRef): void {
    if (this.watchers.size > 0) this.notify(redisKey(this.connection.prefix, ref));
  }

  private notify(key: string): void {
    for (const onFreed of Array.from(this.watchers.get(key) ?? [])) onFreed();
  }

  private notifyAll(): void {
    for (const key of Array.from(this.watchers.keys())) this.notify(key);
  }

  private subscribe(): void {
    if (this.isSubscribed) return;
    this.isSubscribed = true;
    this.connection.subscribe([slotsChannel(this.connection)], {
      message: (_channel, key) => this.notify(key),
      changed: () => this.notifyAll(),
    });
  }

  private pollLater(): void {
    const { clock } = this.connection;
    if (this.timer) return;
    this.timer = clock.setTimer(clock.now() + POLL_MS, () => {
      this.timer = undefined;
      if (this.watchers.size > 0) this.pollLater();
      this.notifyAll();
    });
  }
}
