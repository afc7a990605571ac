import { z } from 'zod';
import type { Runtime } from '../../runtime.js';
import { undecided } from '../../storage/decide.js';
import { KeyMap } from '../../storage/key-map.js';
import { type KeyRef, operationOn } from '../../storage/operation.js';
import { type Outcome, revised } from '../../storage/outcome.js';
import { ownRef } from '../../storage/stored-key.js';
import { Wakeup } from '../../time/wakeup.js';
import type { Claim } from '../limit.js';
import { TurnedAway, type WaitingCaller } from './waiting-caller.js';

const POLL_MS = 500;
const TOPIC = 'blocks';
/** In one message. */
const MOST_ANNOUNCED = 500;
const messageSchema = z.object({
  from: z.string(),
  blocks: z.array(z.object({ id: z.string(), key: z.string(), durationMs: z.number().positive() })),
});

/** One key on which callers wait. */
interface Watched extends KeyRef {
  readonly callers: Map<WaitingCaller, Claim>;
}

/**
 * Refuses the callers who wait on a key that somebody blocks. Replicas announce their blocks, as a stored one does not
 * say who began it. Polling finds those whose word an outage has lost.
 */
export class BlockWatch {
  private readonly keys = new KeyMap<Watched>();
  private readonly unannounced: z.infer<typeof messageSchema>['blocks'] = [];
  private isListening = false;
  private readonly nextPoll: Wakeup;

  constructor(private readonly runtime: Runtime) {
    this.nextPoll = new Wakeup(runtime.clock, () => this.poll());
  }

  /** Gives the way to stop. */
  watch(claims: readonly Claim[], caller: WaitingCaller): () => void {
    const watched = claims.map((claim) => {
      const key = this.keys.get(claim) ?? { ...ownRef(claim), callers: new Map() };
      this.keys.set(key, key);
      key.callers.set(caller, claim);
      return key;
    });
    if (this.runtime.session.limits.isShared) {
      this.listen();
      this.nextPoll.within(POLL_MS);
    }
    return () => {
      for (const key of watched)
        if (key.callers.delete(caller) && key.callers.size === 0) this.keys.delete(key);
      if (this.keys.size === 0) this.nextPoll.cancel();
    };
  }

  blockedHere(ref: KeyRef, durationMs: number): void {
    this.refuse(this.keys.get(ref), durationMs);
    if (!this.runtime.session.limits.isShared) return;
    // The blocks of one turn share a message, as they share a script.
    if (this.unannounced.push({ id: ref.rule.id, key: ref.key, durationMs }) === 1)
      queueMicrotask(() => this.announce());
  }

  private announce(): void {
    const { session, replica } = this.runtime;
    while (this.unannounced.length > 0)
      session.storage.bus.send(TOPIC, { from: replica, blocks: this.unannounced.splice(0, MOST_ANNOUNCED) });
  }

  /** From the first wait on, so that a replica where nobody waits is sent nothing. */
  private listen(): void {
    const { session, replica } = this.runtime;
    if (this.isListening) return;
    this.isListening = true;
    const subscription = session.storage.bus.listen(TOPIC).subscribe((message) => {
      const { data } = messageSchema.safeParse(message);
      if (!data || data.from === replica) return;
      for (const { id, key, durationMs } of data.blocks)
        this.refuse(this.keys.get({ rule: { id }, key }), durationMs);
    });
    this.runtime.onStop(() => subscription.unsubscribe());
  }

  private refuse(key: Watched | undefined, durationMs: number): void {
    if (!key) return;
    const block = { blocked: durationMs, delayMs: durationMs, idleInMs: durationMs };
    const idle = undecided(key, this.runtime.clock.now());
    refuseAll(key, revised(idle, { ...block, verdict: 'refused', source: 'storage' }));
  }

  /** A block that `blockFor` may have begun answers a later caller. It spares those who had been given a place. */
  private poll(): void {
    this.nextPoll.within(POLL_MS);
    for (const key of this.keys.values()) {
      void this.runtime.session.limits.run([operationOn(key, 'check')], ([outcome]) => {
        if (outcome.blocked > key.rule.blockForMs) refuseAll(key, outcome);
      });
    }
  }
}

/** Last first, since only the last place in a queue can be handed back. */
function refuseAll({ callers }: Watched, outcome: Outcome): void {
  for (const [caller, claim] of [...callers].reverse()) caller.end(new TurnedAway(claim, outcome));
}
