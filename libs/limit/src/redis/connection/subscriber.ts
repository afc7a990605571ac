import { filter, firstValueFrom, startWith, Subject } from 'rxjs';
import { ReconnectingSocket } from './reconnecting-socket.js';
import type { RedisError } from './redis-error.js';
import type { RedisSocket } from './redis-socket.js';
import type { Server } from './settings.js';
import type { Timing } from './timing.js';

/** A proxy with no pub/sub just hangs up. One that does so this often in a row, while it answers PING, means it. */
const FAILURES_TO_BELIEVE = 3;
/** A run of killed sockets looks the same, so the pause before the next try starts short, and doubles. */
const [FIRST_PAUSE_MS, LONGEST_PAUSE_MS] = [4000, 60_000];

/** Hears the messages of some channels. */
export interface Listener {
  message(channel: string, text: string): void;
  /** The subscription stands, first or again, or with an `outage` was lost. Messages in between are gone. */
  changed?(outage: RedisError | undefined): void;
}

interface Subscription {
  readonly channels: readonly string[];
  readonly listener: Listener;
  /** The socket on which it was last made. */
  socket?: RedisSocket;
  /** The socket on which its listener knows it to stand. */
  announced?: RedisSocket;
}

/** Subscriptions that come and go on one socket, which is opened for the first and renewed until `close`. */
export class Subscriber {
  private readonly subscriptions = new Set<Subscription>();
  private readonly changed$ = new Subject<void>();
  private connection?: ReconnectingSocket;
  /** Whether SUBSCRIBE is on its way, and how many in a row have failed. */
  private isSubscribing = false;
  private failures = 0;

  constructor(
    private readonly server: Server,
    private readonly timing: Timing,
    /** The server is there, but takes no subscriptions. */
    private readonly onRefusal?: (cause: RedisError) => void,
  ) {}

  get outage(): RedisError | undefined {
    return this.connection?.outage;
  }

  /** Gives the function that ends the subscription. */
  subscribe(channels: readonly string[], listener: Listener): () => void {
    const subscription = { channels, listener };
    this.subscriptions.add(subscription);
    this.connection ??= new ReconnectingSocket(this.server, this.timing, {
      check: (socket) => this.subscribeAll(socket),
      changed: () => this.announce(),
      failed: (cause) => this.pauseAfter(cause),
    });
    if (this.connection.socket) this.catchUp(this.connection.socket);
    return () => this.unsubscribe(subscription);
  }

  /** Resolves once every subscription stands, or is known not to. */
  settled(): Promise<void> {
    const isSettled = (): boolean =>
      !!this.outage || [...this.subscriptions].every(({ announced }) => announced);
    return firstValueFrom(this.changed$.pipe(startWith(undefined), filter(isSettled)), {
      defaultValue: undefined,
    });
  }

  /** Tests the socket, and replaces it if it is dead. */
  verify(): void {
    this.connection?.verify();
  }

  /** Moves to a new socket, as the server is now another. */
  reconnect(): void {
    this.connection?.reconnect();
  }

  close(): void {
    this.subscriptions.clear();
    this.changed$.complete();
    // Nobody waits for the answers on this socket.
    this.connection?.abort();
  }

  private channels(): Set<string> {
    return new Set([...this.subscriptions].flatMap(({ channels }) => channels));
  }

  /** To subscribe again changes nothing, so this is the heartbeat too. */
  private async subscribeAll(socket: RedisSocket): Promise<void> {
    const { client } = socket;
    if (client.listenerCount('message') === 0)
      client.on('message', (channel, text) => this.hear(channel, text));
    if (this.failures > 0) await socket.sendIfPermitted(client.ping());
    const subscriptions = [...this.subscriptions];
    if (subscriptions.length === 0) return;
    this.isSubscribing = true;
    await socket.send(client.subscribe(...this.channels()));
    this.isSubscribing = false;
    this.failures = 0;
    for (const subscription of subscriptions) subscription.socket = socket;
  }

  private pauseAfter(cause: RedisError): number | undefined {
    if (!this.isSubscribing) return undefined;
    this.isSubscribing = false;
    if (++this.failures < FAILURES_TO_BELIEVE) return undefined;
    this.onRefusal?.(cause);
    return Math.min(FIRST_PAUSE_MS * 2 ** (this.failures - FAILURES_TO_BELIEVE), LONGEST_PAUSE_MS);
  }

  private catchUp(socket: RedisSocket): void {
    this.subscribeAll(socket).then(
      () => this.announce(),
      (error: Error) => socket.end(error),
    );
  }

  private announce(): void {
    const { socket, outage } = this.connection!;
    let isBehind = false;
    for (const subscription of this.subscriptions) {
      if (outage) {
        subscription.announced = undefined;
        subscription.listener.changed?.(outage);
      } else if (subscription.socket !== socket) isBehind = true;
      else if (subscription.announced !== socket) {
        subscription.announced = socket;
        subscription.listener.changed?.(undefined);
      }
    }
    if (socket && isBehind) this.catchUp(socket);
    this.changed$.next();
  }

  private hear(channel: string, text: string): void {
    for (const { channels, listener } of this.subscriptions) {
      if (channels.includes(channel)) listener.message(channel, text);
    }
  }

  private unsubscribe(subscription: Subscription): void {
    if (!this.subscriptions.delete(subscription)) return;
    const wanted = this.channels();
    const unwanted = subscription.channels.filter((channel) => !wanted.has(channel));
    if (unwanted.length === 0) return;
    // An attempt under way may have subscribed already, and the ACL need not allow UNSUBSCRIBE.
    const { socket, outage } = this.connection!;
    const startAfresh = (): void => this.connection!.reconnect();
    if (socket)
      socket.send(socket.client.unsubscribe(...unwanted)).catch(() => socket.cause || startAfresh());
    else if (!outage) startAfresh();
  }
}
