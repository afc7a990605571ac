import keySlot from 'cluster-key-slot';
import { Connection, type ConnectionOptions } from './connection.js';
import type { ReconnectingSocket } from './reconnecting-socket.js';
import { addressOf, type RedisError } from './redis-error.js';
import type { RedisSocket } from './redis-socket.js';
import type { ScriptCall } from './script.js';
import { Sentinels } from './sentinels.js';
import type { Endpoint, Server, Settings } from './settings.js';

/** One master owns every key. It is at a fixed address, or wherever Sentinel says. */
export class SingleConnection extends Connection {
  /** Becomes true once the server turns down keys of two slots, as serverless and proxied offerings do. */
  isCluster = false;
  private readonly sentinels: Sentinels | undefined;
  private readonly server: Server;
  private readonly master: ReconnectingSocket;

  constructor(settings: Settings, options: ConnectionOptions) {
    super(options);
    const [endpoint] = settings.endpoints;
    const present = (): Endpoint => ({ ...endpoint, ...settings.rotated() });
    if (endpoint.sentinels && !endpoint.Connector) {
      this.sentinels = new Sentinels(present, this, () => {
        this.master.reconnect();
        this.subscriber.reconnect();
      });
    }
    this.server = this.sentinels ?? { label: addressOf(endpoint), locate: present };
    this.master = this.connectTo(this.server, (socket) => this.check(socket));
  }

  get outage(): RedisError | undefined {
    return this.master.outage;
  }

  slotOf(key: string): number {
    return this.isCluster ? keySlot(key) : 0;
  }

  isSlotUp(): boolean {
    return this.master.isUp;
  }

  run(call: ScriptCall, deadline?: number): Promise<unknown> {
    const reply = this.master.run(call, false, deadline);
    if (this.isCluster || call.keys.length === 1) return reply;
    // A proxy may mind only keys on different shards, and those of the check can lie on one.
    return reply.catch((error: RedisError) => {
      this.isCluster ||= error.isAboutSlots;
      throw error;
    });
  }

  override async close(): Promise<void> {
    await super.close();
    this.sentinels?.close();
  }

  protected masters(): ReconnectingSocket[] {
    return [this.master];
  }

  protected anyMaster(): Endpoint | Promise<Endpoint> {
    return this.server.locate();
  }

  /** The second key is only named. It lies in another slot, unless a hash tag puts every key in one. */
  private async check(socket: RedisSocket): Promise<unknown> {
    try {
      if (!this.isCluster) return await this.probe(socket, [this.probeKey(0), this.probeKey(1)]);
    } catch (error) {
      if (!(error as RedisError).isAboutSlots) throw error;
      this.isCluster = true;
    }
    return this.probe(socket, [this.probeKey(0)]);
  }
}
