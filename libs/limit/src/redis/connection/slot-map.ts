import type { RedisOptions } from 'ioredis';
import { addressOf, RedisError } from './redis-error.js';
import { CLOSED, CONNECT_STEP_MS, RedisSocket } from './redis-socket.js';
import { type Settings, translate } from './settings.js';
import { judgeAt, type Timing } from './timing.js';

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
  private isStopped = false;

  constructor(
    private readonly settings: Settings,
    private readonly timing: Timing,
  ) {
    this.nodes = this.seeds();
  }

  /** Asks one node. Rejects with a `RedisError`. */
  async read(address: string): Promise<void> {
    let failure;
    for (const endpoint of await this.locate(address)) {
      try {
        return await this.readFrom(endpoint);
      } catch (error) {
        failure = error;
      }
    }
    throw failure;
  }

  /** Where a node is. A name that the user gave is looked up each time, and may stand for several nodes. */
  locate(address: string): Promise<RedisOptions[]> {
    const node = this.nodes.get(address)!;
    if (!this.settings.endpoints.includes(node)) return Promise.resolve([node]);
    const { clock, timeoutMs } = this.timing;
    const waitMs = 2 * Math.max(timeoutMs, CONNECT_STEP_MS);
    return new Promise((resolve, reject) => {
      const fail = (cause: unknown): void => reject(RedisError.from(node, cause));
      const cancel = judgeAt(clock, clock.now() + waitMs, () => fail(`no answer from DNS for ${waitMs} ms`));
      void this.settings.resolve!(node).then(resolve, fail).finally(cancel);
    });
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
    this.isStopped = true;
    this.socket?.end(CLOSED);
  }

  private async readFrom(endpoint: RedisOptions): Promise<void> {
    if (this.isStopped) throw new RedisError(endpoint, CLOSED);
    const address = addressOf(endpoint);
    const socket = (this.socket = new RedisSocket({ ...endpoint, ...this.settings.rotated() }, this.timing));
    try {
      await socket.connect();
      const ranges = (await socket.send(socket.client.call('cluster', 'slots'))) as SlotRange[];
      // Only a slot that moves needs it, and that is a bad time to find it forbidden.
      await socket.send(socket.client.asking()).catch((error) => error.isForbidden && Promise.reject(error));
      // The node that was asked is taken as the owner of a slot with none, and will say so when it is sent a key.
      this.owners = Array.from({ length: SLOTS }, () => address);
      this.nodes = this.seeds().set(address, endpoint);
      for (const [first, last, ...nodes] of ranges) {
        const [master] = nodes.map(([host, port]) => this.add(host, port, address));
        this.owners.fill(master, first, last + 1);
      }
    } finally {
      socket.end(CLOSED);
    }
  }

  private seeds(): Map<string, RedisOptions> {
    return new Map(this.settings.endpoints.map((endpoint) => [addressOf(endpoint), endpoint]));
  }
}
