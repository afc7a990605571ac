import type { Clock } from '../../time/clock.js';
import type { Timer } from '../../time/timer-heap.js';
import type { RedisError } from './redis-error.js';
import { Script, type ScriptCall } from './script.js';

/** Touches nothing, but Redis still checks the ACL and the slot of the key that it is given. */
const NAME_KEY = new Script('return 1');
/** Decisions that pass and decisions that are rejected can alternate, and that must be one outage. */
const QUIET_MS = 3000;

/**
 * Knows whether Redis is rejecting decisions though it passes the test write, as under an ACL that covers only some
 * keys. That ends by itself, since a replica that reports an outage may be sent no more traffic.
 */
export class Rejections {
  /** The latest rejection, until none has come for a while and Redis accepts its key. */
  error: RedisError | undefined;
  private timer?: Timer;
  private isStopped = false;

  constructor(
    private readonly clock: Clock,
    private readonly run: (call: ScriptCall) => Promise<unknown>,
    private readonly changed: () => void,
  ) {}

  add(error: RedisError, key: string): void {
    if (this.isStopped) return;
    this.error = error;
    this.clock.clearTimer(this.timer);
    this.timer = this.clock.setTimer(this.clock.now() + QUIET_MS, () => void this.retest(error, key));
    this.changed();
  }

  stop(): void {
    this.isStopped = true;
    this.clock.clearTimer(this.timer);
  }

  private async retest(error: RedisError, key: string): Promise<void> {
    const isAccepted = await this.run({ script: NAME_KEY, keys: [key], args: [] }).then(
      () => true,
      // With no reply the connection is down, and that is an outage of its own.
      ({ reply }: RedisError) => !reply,
    );
    if (this.error !== error) return;
    if (!isAccepted) return this.add(error, key);
    this.error = undefined;
    this.changed();
  }
}
