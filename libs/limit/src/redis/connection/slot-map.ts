import type { RedisOptions } from 'ioredis';
import { addressOf } from './redis-error.js';
import { CLOSED, RedisSocket } from './redis-socket.js';
import { type Settings, translate } from './settings.js';
import type { Timing } from './timing.js';

const SLOTS = 16_384;

type Node = [host: string | null, port: number];
type SlotRange = [first: number, last: number, master: Node, ...replicas: Node[]];

/** Which node of a Cluster owns each slot, as last heard. Nodes go by their addresses. */
export class SlotMap {
  /** Empty until a node has answered. */
  owners: string[] = [];
  /** Every node that can be asked for the map, replicas included. */
  nodes: Map<string, RedisOptions>;
  private socket?: RedisSocket;

  constructor(
    private readonly settings: Settings,
    private readonly timing: Timing,
  ) {
    this.nodes = this.seeds();
  }

  /** Asks one node. Rejects with a `RedisError`. */
  async read(address: string): Promise<void> {
    const endpoint = this.nodes.get(address)!;
    const socket = (this.socket = new RedisSocket({ ...endpoint, ...this.settings.rotated() }, this.timing));
    try {
      await socket.connect();
      const ranges = (await socket.send(socket.client.call('cluster', 'slots'))) as SlotRange[];
      // The node that was asked is taken as the owner of a slot with none, and will say so when it is sent a key.
      this.owners = Array.from({ length: SLOTS }, () => address);
      this.nodes = this.seeds().set(address, endpoint);
      for (const [first, last, ...nodes] of ranges) {
        const [master] = nodes.map(([host, port]) => this.add(host, port, address));
        this.owners.fill(master, first, last + 1);
      }
    } finally {
      this.stop();
    }
  }

  /** Notes a node that `informant` named, and gives its address as seen from here. No host means the informant's. */
  add(host: string | null, port: number, informant: string): string {
    const [first] = this.settings.endpoints;
    const named = host || (this.nodes.get(informant) ?? first).host!;
    const endpoint = { ...first, ...translate(this.settings, named, port) };
    const address = addressOf(endpoint);
    if (!this.nodes.has(address)) this.nodes.set(address, endpoint);
    return address;
  }

  stop(): void {
    this.socket?.end(CLOSED);
  }

  private seeds(): Map<string, RedisOptions> {
    return new Map(this.settings.endpoints.map((endpoint) => [addressOf(endpoint), endpoint]));
  }
}
