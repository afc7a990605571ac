import { setTimeout as sleep } from 'node:timers/promises';
import keySlot from 'cluster-key-slot';
import type { Partition } from '../../storage/layers/batch.js';
import { oneAtATime } from '../../time/one-at-a-time.js';
import { Wakeup } from '../../time/wakeup.js';
import { Connection, PROBE } from './connection.js';
import { lookUp } from './dns.js';
import type { ReconnectingSocket } from './reconnecting-socket.js';
import { addressOf, RedisError } from './redis-error.js';
import { CLOSED, type RedisSocket, withSocket } from './redis-socket.js';
import type { ScriptCall } from './script.js';
import { type Endpoint, translate } from './settings.js';
import { deadlineOf } from './timing.js';

const SLOTS = 16_384;
const REMAP_MS = 250;
const TRY_AGAIN_MS = 10;
const MOST_REDIRECTIONS = 16;
/** Enough to find a key on each of a hundred masters. One that is missed is connected when a call needs it. */
const PROBE_KEYS = 1000;
const REDIRECTION = /^(MOVED|ASK) (\d+) (.*):(\d+)$/;

type Node = [host: string | null, port: number];
type SlotRange = [first: number, last: number, master: Node, ...replicas: Node[]];

/** A socket for each master, so that one's outage leaves the others alone. ioredis's own Cluster queues and resends. */
export class ClusterConnection extends Connection {
  readonly isCluster = true;
  private readonly seeds = new Map(this.settings.endpoints.map((seed) => [addressOf(seed), seed]));
  /** By address, every node that can be asked for the map of slots, replicas included. */
  private nodes = new Map(this.seeds);
  /** The address of each slot's master, as last heard. */
  private owners: string[] = [];
  private readonly sockets = new Map<string, ReconnectingSocket>();
  private probeKeys = new Map<string, string>();
  /** Set until some node has given the map. */
  private unmapped?: RedisError = new RedisError(this.settings.endpoints[0], 'no answer yet');
  private readonly remapping = new Wakeup(
    this.clock,
    oneAtATime(() => this.remap()),
  );

  constructor(...parameters: ConstructorParameters<typeof Connection>) {
    super(...parameters);
    // A replica may take the place of a master that is down.
    this.changed$.subscribe(() => this.outage && this.remapping.within(REMAP_MS));
    this.remapping.within(0);
  }

  get outage(): RedisError | undefined {
    return this.unmapped ?? this.masters().find((master) => master.outage)?.outage;
  }

  slotOf(key: string): number {
    return keySlot(key);
  }

  isSlotUp(slot: Partition): boolean {
    return !this.unmapped && !this.sockets.get(this.owners[slot as number])?.outage;
  }

  keysOnAllServers(): string[] {
    return [...this.probeKeys.values()];
  }

  /** A call that was redirected has not run, so it is still sent only once. */
  async run(call: ScriptCall, deadline = deadlineOf(this)): Promise<unknown> {
    if (this.unmapped) throw this.unmapped;
    const slot = keySlot(call.keys[0]);
    const tryAgainUntil = call.isSplittable ? 0 : Math.min(this.clock.now() + this.timeoutMs, deadline);
    let asked: string | undefined;
    for (let redirections = 0; ; redirections++) {
      const address = asked ?? this.owners[slot];
      try {
        return await this.masterAt(address).run(asked ? { ...call, isAsked: true } : call, deadline);
      } catch (error) {
        if (redirections === MOST_REDIRECTIONS) throw error;
        const { reply = '' } = error as RedisError;
        const [, kind, , host, port] = REDIRECTION.exec(reply) ?? [];
        asked = kind === 'ASK' ? this.addNode(host, Number(port), address) : undefined;
        if (kind === 'MOVED') {
          this.owners[slot] = this.addNode(host, Number(port), address);
          this.remapping.within(REMAP_MS);
        } else if (reply.startsWith('TRYAGAIN') && this.clock.now() < tryAgainUntil)
          await sleep(TRY_AGAIN_MS);
        else if (!asked) throw error;
      }
    }
  }

  protected masters(): ReconnectingSocket[] {
    return [...this.sockets.values()];
  }

  /** Every node of a Cluster hears every message. */
  protected async anyMaster(): Promise<Endpoint> {
    const [endpoint] = await this.locate(this.bestFirst()[0]);
    return this.settings.withCredentials(endpoint);
  }

  private masterAt(address: string): ReconnectingSocket {
    let master = this.sockets.get(address);
    if (master) return master;
    const endpoint = this.nodes.get(address)!;
    if (this.isClosed) throw new RedisError(endpoint, CLOSED);
    const server = { label: address, locate: () => this.settings.withCredentials(endpoint) };
    master = this.connectTo(server, (socket) =>
      socket
        .evaluate({ script: PROBE, keys: [this.probeKeys.get(address) ?? this.probeKey(0)] })
        .catch((error: RedisError) => error.isRedirection || Promise.reject(error)),
    );
    this.sockets.set(address, master);
    return master;
  }

  /** Notes a node that `informant` named, and gives its address as seen from here. No host means the informant's. */
  private addNode(host: string | null, port: number, informant: string): string {
    const [first] = this.settings.endpoints;
    const named = host || (this.nodes.get(informant) ?? first).host!;
    const endpoint = { ...first, ...translate(this.settings.cluster!, named, port) };
    const address = addressOf(endpoint);
    if (!this.nodes.has(address)) this.nodes.set(address, endpoint);
    return address;
  }

  /** Where a node is. A name that the user gave is looked up each time, and may stand for several nodes. */
  private async locate(address: string): Promise<Endpoint[]> {
    const node = this.nodes.get(address)!;
    return node === this.seeds.get(address) ? lookUp(node, this.settings.cluster!, this) : [node];
  }

  /** Nodes that are up, then those not tried, then those that are down; in any order among equals. */
  private bestFirst(): string[] {
    const rankOf = (master: ReconnectingSocket | undefined): number =>
      (master?.isUp ? 0 : master?.outage ? 2 : 1) + Math.random();
    const ranks = new Map([...this.nodes.keys()].map((node) => [node, rankOf(this.sockets.get(node))]));
    return [...ranks.keys()].sort((a, b) => ranks.get(a)! - ranks.get(b)!);
  }

  /** Asks one node after another for the map, until one gives it. */
  private async remap(): Promise<void> {
    let failure: RedisError | undefined;
    const fail = (error: RedisError): undefined => {
      if (!failure?.isMistake) failure = error;
      this.unmapped &&= failure;
      this.failed$.next();
    };
    for (const address of this.bestFirst()) {
      if (this.isClosed) return;
      for (const endpoint of (await this.locate(address).catch(fail)) ?? []) {
        try {
          const ranges = await withSocket(this.settings.withCredentials(endpoint), this, readSlots);
          return this.isClosed ? undefined : this.follow(ranges, endpoint);
        } catch (error) {
          // The user's `natMap` may be what threw.
          fail(RedisError.from(endpoint, error));
        }
      }
    }
    this.changed$.next();
  }

  private follow(ranges: SlotRange[], informant: Endpoint): void {
    const asked = addressOf(informant);
    this.nodes = new Map(this.seeds).set(asked, informant);
    // The node that was asked is taken as the owner of a slot with none, and will say so when it is sent a key.
    this.owners = Array.from({ length: SLOTS }, () => asked);
    for (const [first, last, ...nodes] of ranges) {
      const [master] = nodes.map(([host, port]) => this.addNode(host, port, asked));
      this.owners.fill(master, first, last + 1);
    }
    this.unmapped = undefined;
    const keys = Array.from({ length: PROBE_KEYS }, (_, number) => this.probeKey(number));
    this.probeKeys = new Map(keys.map((key) => [this.owners[keySlot(key)], key]));
    for (const address of this.probeKeys.keys()) this.masterAt(address);
    for (const [address, master] of this.sockets) {
      if (!this.owners.includes(address) && this.sockets.delete(address)) void master.close();
    }
    this.changed$.next();
  }
}

async function readSlots(socket: RedisSocket): Promise<SlotRange[]> {
  const ranges = await socket.send(socket.client.call('cluster', 'slots'));
  // Only a slot that moves needs it, and that is a bad time to find it forbidden.
  await socket.send(socket.client.asking()).catch((error) => error.isForbidden && Promise.reject(error));
  return ranges as SlotRange[];
}
