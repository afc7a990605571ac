import type { SentinelAddress } from 'ioredis';
import { onAbort } from '../../time/abort.js';
import { oneAtATime } from '../../time/one-at-a-time.js';
import { Wakeup } from '../../time/wakeup.js';
import { addressOf, RedisError } from './redis-error.js';
import { CONNECT_STEP_MS, type RedisSocket, withSocket } from './redis-socket.js';
import { type Endpoint, type Server, translate } from './settings.js';
import { Subscriber } from './subscriber.js';
import type { Timing } from './timing.js';

/** The leader of a failover has just told a replica to take over. It takes about a second more to see that it did. */
const PROMOTING = '+failover-state-wait-promotion';
const SWITCHED = '+switch-master';
const DISCOVERED = '+sentinel';
/** How long news of a failover counts for more than the answers of Sentinels, which may not have heard it yet. */
const NEWS_MS = 3000;
/** Makes up for news that was missed, or that the ACL forbids. */
const REFRESH_MS = 10_000;
/** Sentinel never forgets a peer, so the list of those that were discovered needs a bound. */
const MOST_DISCOVERED = 16;

type Address = Partial<SentinelAddress>;

const fieldsOf = (list: string[]): Map<string, string> =>
  new Map(list.flatMap((text, index) => (index % 2 ? [] : [[text, list[index + 1]]])));

/**
 * Knows the master from the Sentinels, and follows its failovers. ioredis would forget the Sentinels that it has
 * discovered with each socket, and hears of a failover only after the old master has taken more writes.
 */
export class Sentinels implements Server {
  readonly label: string;
  private readonly timing: Timing;
  private readonly listed: Map<string, Address>;
  /** In the order in which they are asked. */
  private known: Map<string, Address>;
  private readonly watched = new Map<string, Subscriber>();
  private master: Address | undefined;
  private newsUntil = 0;
  private readonly refreshing: Wakeup;

  constructor(
    /** The user's options, with their present credentials. */
    private readonly options: () => Endpoint,
    { clock, timeoutMs, heartbeat }: Timing,
    private readonly onSwitch: () => void,
  ) {
    const { name, sentinels } = options();
    this.label = `the master '${name}' of Sentinel`;
    this.timing = { clock, timeoutMs: Math.max(timeoutMs, CONNECT_STEP_MS), heartbeat };
    this.refreshing = new Wakeup(clock, () =>
      this.hasNews() ? this.refreshIn(0) : this.ask().catch(() => {}),
    );
    const listed = sentinels!.map(({ host, port, family }) => ({
      host: host || '127.0.0.1',
      port: Number(port || 26_379),
      family,
    }));
    this.known = this.listed = new Map(listed.map((address) => [addressOf(address), address]));
    onAbort(clock.stopped, () => {
      this.refreshing.stop();
      for (const subscriber of this.watched.values()) subscriber.close();
    });
  }

  async locate(): Promise<Endpoint> {
    if (!this.hasNews()) await this.ask();
    const options = this.options();
    const tls = options.enableTLSForSentinelMode ? options.tls : undefined;
    return { ...options, ...this.master, sentinels: undefined, path: undefined, tls, label: this.label };
  }

  private hasNews(): boolean {
    return this.timing.clock.now() < this.newsUntil;
  }

  private readonly ask = oneAtATime(() =>
    this.askInTurn().finally(() => this.timing.heartbeat && this.refreshIn(REFRESH_MS)),
  );

  private async askInTurn(): Promise<void> {
    let failure: RedisError | undefined;
    for (const sentinel of this.known.values()) {
      try {
        return await withSocket(this.endpointOf(sentinel), this.timing, (socket) =>
          this.askOne(socket, sentinel),
        );
      } catch (error) {
        if (!failure?.isMistake) failure = error as RedisError;
      }
    }
    throw new RedisError(this, `no Sentinel names it. ${failure!.message}`);
  }

  private async askOne(socket: RedisSocket, sentinel: Address): Promise<void> {
    const options = this.options();
    const call = <T>(question: string) =>
      socket.send(socket.client.call('sentinel', question, options.name!) as Promise<T>);
    const [master, peers] = await Promise.all([
      call<[host: string, port: string] | null>('get-master-addr-by-name'),
      options.updateSentinels === false ? [] : call<string[][]>('sentinels'),
    ]);
    if (!master) throw new RedisError(socket.endpoint, 'it knows no such master');
    const live = peers
      .map(fieldsOf)
      .filter((peer) => !peer.get('flags')?.includes('s_down'))
      .map((peer) => translate(options, peer.get('ip')!, Number(peer.get('port'))));
    this.learn([sentinel, ...live]);
    if (!this.hasNews()) this.follow(translate(options, master[0], Number(master[1])));
  }

  /** The Sentinels that are alive are asked first from now on, and listened to. */
  private learn(live: Address[]): void {
    if (this.timing.clock.stopped.aborted) return;
    const alive = new Map(live.slice(0, MOST_DISCOVERED).map((address) => [addressOf(address), address]));
    this.known = new Map([
      ...[...new Map([...alive, ...this.known])].slice(0, MOST_DISCOVERED),
      ...this.listed,
    ]);
    // Without discovery, nobody tells which of the others are alive.
    const toWatch = this.options().updateSentinels === false ? this.listed : alive;
    for (const [key, subscriber] of this.watched) {
      if (!toWatch.has(key) && this.watched.delete(key)) subscriber.close();
    }
    for (const [key, address] of toWatch)
      if (!this.watched.has(key)) this.watched.set(key, this.watch(address));
  }

  private watch(sentinel: Address): Subscriber {
    const server = { label: addressOf(sentinel), locate: () => this.endpointOf(sentinel) };
    const subscriber = new Subscriber(server, this.timing);
    subscriber.subscribe([PROMOTING, SWITCHED, DISCOVERED], {
      message: (channel, text) => this.hear(sentinel, channel, text.split(' ')),
      changed: (outage) => outage || this.refreshIn(0),
    });
    return subscriber;
  }

  /** A switch is `<name> <old host> <old port> <host> <port>`. The rest are `<kind> <id> <host> <port> @ <name> …`. */
  private hear(sentinel: Address, channel: string, words: string[]): void {
    const options = this.options();
    const [name, host, port] =
      channel === SWITCHED ? [words[0], words[3], words[4]] : [words[5], words[2], words[3]];
    if (name !== options.name) return;
    if (channel === DISCOVERED) return this.refreshIn(0);
    this.known = new Map([[addressOf(sentinel), sentinel], ...this.known]);
    this.newsUntil = this.timing.clock.now() + NEWS_MS;
    this.follow(translate(options, host, Number(port)));
    // A failover can still be called off.
    this.refreshIn(NEWS_MS);
  }

  private follow(master: Address): void {
    const before = this.master;
    this.master = master;
    if (before && addressOf(before) !== addressOf(master)) this.onSwitch();
  }

  private refreshIn(delayMs: number): void {
    this.refreshing.by(Math.max(this.timing.clock.now() + delayMs, this.newsUntil));
  }

  private endpointOf({ host, port, family }: Address): Endpoint {
    const options = this.options();
    const { sentinelUsername: username, sentinelPassword: password, sentinelTLS: tls } = options;
    return { host, port, family: family ?? options.family, username, password, tls };
  }
}
