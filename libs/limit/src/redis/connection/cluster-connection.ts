import { setTimeout as sleep } from 'node:timers/promises';
import keySlot from 'cluster-key-slot';
import type { Partition } from '../../storage/layers/batch.js';
import { Wakeup } from '../../time/wakeup.js';
import { Connection, type ConnectionOptions } from './connection.js';
import type { ReconnectingSocket } from './reconnecting-socket.js';
import { RedisError } from './redis-error.js';
import { CLOSED } from './redis-socket.js';
import type { ScriptCall } from './script.js';
import type { Endpoint, Settings } from './settings.js';
import { SlotMap } from './slot-map.js';
import { deadlineOf } from './timing.js';

const REMAP_MS = 250;
const TRY_AGAIN_MS = 10;
const MOST_REDIRECTIONS = 16;
/** Enough to find a key on each of a hundred masters. One that is missed is connected when a call needs it. */
const PROBE_KEYS = 1000;
const REDIRECTION = /^(MOVED|ASK) (\d+) (.*):(\d+)$/;

/** A socket for each master, so that one's outage leaves the others alone. ioredis's own Cluster queues and resends. */
export class ClusterConnection extends Connection {
  readonly isCluster = true;
  private readonly map: SlotMap;
  private readonly sockets = new Map<string, ReconnectingSocket>();
  private probeKeys = new Map<string, string>();
  /** Set until some node has given the map. */
  private unmapped: RedisError | undefined;
  private readonly remapping = new Wakeup(this.clock, () => void this.remap());
  private isRemapping = false;

  constructor(
    private readonly settings: Settings,
    options: ConnectionOptions,
  ) {
    super(options);
    this.map = new SlotMap(settings, this);
    this.unmapped = new RedisError(settings.endpoints[0], 'no answer yet');
    // A replica may take the place of a master that is down.
    this.changed$.subscribe(() => this.outage && this.remapIn(REMAP_MS));
    this.remapIn(0);
  }

  get outage(): RedisError | undefined {
    return this.unmapped ?? this.masters().find((master) => master.outage)?.outage;
  }

  slotOf(key: string): number {
    return keySlot(key);
  }

  isSlotUp(slot: Partition): boolean {
    return !this.unmapped && !this.sockets.get(this.map.owners[slot as number])?.outage;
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
      const address = asked ?? this.map.owners[slot];
      try {
        return await this.masterAt(address).run(call, asked !== undefined, deadline);
      } catch (error) {
        if (redirections === MOST_REDIRECTIONS) throw error;
        const { reply = '' } = error as RedisError;
        const [, kind, , host, port] = REDIRECTION.exec(reply) ?? [];
        asked = kind === 'ASK' ? this.map.add(host, Number(port), address) : undefined;
        if (kind === 'MOVED') {
          this.map.owners[slot] = this.map.add(host, Number(port), address);
          this.remapIn(REMAP_MS);
        } else if (reply.startsWith('TRYAGAIN') && this.clock.now() < tryAgainUntil)
          await sleep(TRY_AGAIN_MS);
        else if (!asked) throw error;
      }
    }
  }

  override close(): Promise<void> {
    this.remapping.stop();
    this.map.stop();
    return super.close();
  }

  protected masters(): ReconnectingSocket[] {
    return [...this.sockets.values()];
  }

  /** Every node of a Cluster hears every message. */
  protected async anyMaster(): Promise<Endpoint> {
    const [endpoint] = await this.map.locate(this.bestFirst()[0]);
    return { ...endpoint, ...this.settings.rotated() };
  }

  private masterAt(address: string): ReconnectingSocket {
    let master = this.sockets.get(address);
    if (master) return master;
    const endpoint = this.map.nodes.get(address)!;
    if (this.isClosed) throw new RedisError(endpoint, CLOSED);
    const server = { label: address, locate: () => ({ ...endpoint, ...this.settings.rotated() }) };
    master = this.connectTo(server, (socket) =>
      this.probe(socket, this.probeKeys.get(address) ?? this.probeKey(0)).catch((error: RedisError) => {
        if (!error.isRedirection) throw error;
      }),
    );
    this.sockets.set(address, master);
    return master;
  }

  /** Nodes that are up, then those not tried, then those that are down; in any order among equals. */
  private bestFirst(): string[] {
    const rankOf = (master: ReconnectingSocket | undefined): number =>
      (master?.isUp ? 0 : master?.outage ? 2 : 1) + Math.random();
    const ranks = new Map([...this.map.nodes.keys()].map((node) => [node, rankOf(this.sockets.get(node))]));
    return [...ranks.keys()].sort((a, b) => ranks.get(a)! - ranks.get(b)!);
  }

  private remapIn(delayMs: number): void {
    if (!this.isRemapping) this.remapping.within(delayMs);
  }

  private async remap(): Promise<void> {
    this.isRemapping = true;
    let failure: RedisError | undefined;
    for (const address of this.bestFirst()) {
      const error = await this.map.read(address).catch((cause: RedisError) => cause);
      if (this.isClosed) return;
      if (!error) {
        this.unmapped = undefined;
        this.followMap();
        break;
      }
      if (!failure?.isMistake) failure = error;
      this.unmapped &&= failure;
      this.failed$.next();
    }
    this.isRemapping = false;
    this.changed$.next();
  }

  private followMap(): void {
    const { owners } = this.map;
    this.probeKeys = new Map();
    for (let number = 0; number < PROBE_KEYS; number++) {
      const key = this.probeKey(number);
      this.probeKeys.set(owners[keySlot(key)], key);
    }
    for (const address of this.probeKeys.keys()) this.masterAt(address);
    for (const [address, master] of this.sockets) {
      if (owners.includes(address)) continue;
      this.sockets.delete(address);
      void master.close();
    }
  }
}
