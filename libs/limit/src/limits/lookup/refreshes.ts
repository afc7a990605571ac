import { z } from 'zod';
import type { Runtime } from '../../runtime.js';
import { storedKey } from '../../storage/stored-key.js';
import type { Lookups } from './lookups.js';

const messageSchema = z.object({ from: z.string(), id: z.string() });

/** Carries `refresh(key)` of one limit to every replica. */
export class Refreshes {
  private readonly topic: string;

  constructor(
    private readonly runtime: Runtime,
    name: string,
    private readonly lookups: Lookups,
  ) {
    this.topic = `refresh:${name}`;
    const subscription = runtime.session.storage.bus.listen(this.topic).subscribe((message) => {
      const { data } = messageSchema.safeParse(message);
      if (data && data.from !== runtime.replica) lookups.drop(data.id);
    });
    // No message arrives during an outage.
    subscription.add(
      runtime.events.storage$.subscribe(({ status }) => status === 'up' && lookups.expireAll()),
    );
    runtime.onStop(() => subscription.unsubscribe());
  }

  async drop(key: string): Promise<void> {
    const { session, replica } = this.runtime;
    const id = storedKey(key);
    this.lookups.drop(id);
    await session.start();
    session.storage.bus.send(this.topic, { from: replica, id });
  }
}
