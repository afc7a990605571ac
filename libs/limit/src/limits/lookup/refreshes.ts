import { z } from 'zod';
import type { Runtime } from '../../runtime.js';
import { ownCopy, storedKey } from '../../storage/stored-key.js';
import type { Lookups } from './lookups.js';

/** Any further keys are left to `lookupTtl`. */
const MOST_UNSENT = 10_000;
const messageSchema = z.object({ from: z.string(), id: z.string() });

/** Carries `refresh(key)` of one limit to every replica. */
export class Refreshes {
  private readonly topic: string;
  private readonly unsent = new Set<string>();

  constructor(
    private readonly runtime: Runtime,
    name: string,
    private readonly lookups: Lookups,
    private readonly onDropped: (id: string) => void,
  ) {
    this.topic = `refresh:${name}`;
    const subscription = runtime.session.storage.bus.listen(this.topic).subscribe((message) => {
      const { data } = messageSchema.safeParse(message);
      if (data && data.from !== runtime.replica) this.dropHere(data.id);
    });
    subscription.add(runtime.events.storage$.subscribe(({ status }) => status === 'up' && this.catchUp()));
    runtime.onStop(() => subscription.unsubscribe());
  }

  async drop(key: string): Promise<void> {
    const { session } = this.runtime;
    const id = ownCopy(storedKey(key));
    this.dropHere(id);
    await session.start();
    this.send(id);
    if (!session.isUp && this.unsent.size < MOST_UNSENT) this.unsent.add(id);
  }

  private dropHere(id: string): void {
    this.lookups.drop(id);
    this.onDropped(id);
  }

  private send(id: string): void {
    const { session, replica } = this.runtime;
    session.storage.bus.send(this.topic, { from: replica, id });
  }

  /** No message comes or goes during an outage. */
  private catchUp(): void {
    this.lookups.expireAll();
    for (const id of this.unsent) this.send(id);
    this.unsent.clear();
  }
}
