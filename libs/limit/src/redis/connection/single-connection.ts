import { randomUUID } from 'node:crypto';
import keySlot from 'cluster-key-slot';
import type { Partition } from '../../storage/layers/batch.js';
import { Connection, PROBE } from './connection.js';
import type { ReconnectingSocket } from './reconnecting-socket.js';
import { addressOf, type RedisError } from './redis-error.js';
import type { RedisSocket } from './redis-socket.js';
import { Script, type ScriptCall } from './script.js';
import { Sentinels } from './sentinels.js';
import type { Endpoint, Server } from './settings.js';

/** So many keys are all but sure to have one on each of a few servers. */
const SCATTERED_KEYS = 32;
const WRITE_ALL = new Script(`for _, key in ipairs(KEYS) do redis.call('SET', key, '', 'PX', 60000) end`);
const DELETE_ALL = new Script(`return redis.call('DEL', unpack(KEYS))`);

/**
 * Which keys can share a script. Serverless offerings turn down keys of two hash slots. A proxy such as twemproxy
 * takes any, and runs the script on the first key's server, where the other keys do not belong.
 */
type Sharing = 'any keys' | 'one slot' | 'one key';

/** One address serves every key. It is fixed, or wherever Sentinel says. */
export class SingleConnection extends Connection {
  /** Unknown until the first connection. */
  private sharing: Sharing | undefined;
  /** Random, as a proxy's hash may put keys that look alike on one server. */
  private readonly scattered = Array.from({ length: SCATTERED_KEYS }, () => this.probeKey(randomUUID()));
  private readonly server = this.findServer();
  private readonly master = this.connectTo(this.server, async (socket) => {
    await socket.evaluate({ script: PROBE, keys: [this.probeKey(0)] });
    this.sharing ??= await this.findSharing(socket);
  });

  get outage(): RedisError | undefined {
    return this.master.outage;
  }

  get isCluster(): boolean {
    return this.sharing === 'one slot' || this.sharing === 'one key';
  }

  slotOf(key: string): Partition {
    if (this.sharing === 'one key') return key;
    return this.sharing === 'one slot' ? keySlot(key) : 0;
  }

  keysOnAllServers(): string[] {
    return this.isCluster ? this.scattered : this.scattered.slice(0, 1);
  }

  isSlotUp(): boolean {
    return this.master.isUp;
  }

  run(call: ScriptCall, deadline?: number): Promise<unknown> {
    const reply = this.master.run(call, deadline);
    if (this.isCluster || call.keys.length === 1) return reply;
    // A proxy may mind only keys on different shards, and those of the check can lie on one.
    return reply.catch((error: RedisError) => {
      if (error.isAboutSlots) this.sharing = 'one slot';
      throw error;
    });
  }

  protected masters(): ReconnectingSocket[] {
    return [this.master];
  }

  protected anyMaster(): Endpoint | Promise<Endpoint> {
    return this.server.locate();
  }

  private findServer(): Server {
    const [endpoint] = this.settings.endpoints;
    const locate = (): Endpoint => this.settings.withCredentials(endpoint);
    if (!endpoint.sentinels || endpoint.Connector) return { label: addressOf(endpoint), locate };
    return new Sentinels(locate, this, () => {
      this.master.reconnect();
      this.pubSub.line?.reconnect();
    });
  }

  /** Writes some keys in one script, and looks for them with MGET, which a proxy sends to each key's own server. */
  private async findSharing(socket: RedisSocket): Promise<Sharing> {
    const keys = this.scattered;
    try {
      await socket.evaluate({ script: WRITE_ALL, keys });
    } catch (error) {
      if ((error as RedisError).isAboutSlots) return 'one slot';
      throw error;
    }
    const [values] = await Promise.all([
      // A proxy answers with an error if one of its servers is down.
      socket.send(socket.client.mget(keys)).catch((error) => (error.reply ? [null] : Promise.reject(error))),
      socket.evaluate({ script: DELETE_ALL, keys }),
    ]);
    return values.includes(null) ? 'one key' : 'any keys';
  }
}
