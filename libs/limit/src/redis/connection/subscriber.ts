import { filter, firstValueFrom, startWith, Subject } from 'rxjs';
import type { Warnings } from '../../log.js';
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
interface Listener {
  message(channel: string, text: string): void;
  /** The subscription stands, first or again, or with an `outage` was lost. Messages in between are gone. */
  changed?(outage: RedisError | undefined): void;
}

interface Subscription {
  readonly channels: readonly string[];
  readonly listener: Listener;
  /** The socket on which it stands. */
  socket?: RedisSocket;
}

/** Subscriptions that come and go on one socket, which is renewed until `close`. */
export class Subscriber {
  /** Opened for the first subscription. */
  line?: ReconnectingSocket;
  private readonly subscriptions = new Set<Subscription>();
  private readonly changed$ = new Subject<void>();
  /** Whether SUBSCRIBE is on its way, and how many in a row have failed. */
  private isSubscribing = false;
  private failures = 0;
  private isClosed = false;

  constructor(
    private readonly server: Server,
    /** With `warnings`, it says so if the server is there but takes no subscriptions. */
    private readonly timing: Timing & { readonly warnings?: Warnings },
  ) {}

  /** Gives the function that ends the subscription. */
  subscribe(channels: readonly string[], listener: Listener): () => void {
    if (this.isClosed) return () => {};
    const subscription = { channels, listener };
    this.subscriptions.add(subscription);
    this.line ??= new ReconnectingSocket(this.server, this.timing, {
      check: (socket) => this.subscribeAll(socket),
      changed: () => this.announce(),
      failed: (cause) => this.pauseAfter(cause),
    });
    this.catchUp();
    return () => this.unsubscribe(subscription);
  }

  /** Resolves once every subscription stands, or is known not to. */
  settled(): Promise<void> {
    const isSettled = (): boolean =>
      !!this.line?.outage || [...this.subscriptions].every(({ socket }) => socket);
    const settled$ = this.changed$.pipe(startWith(undefined), filter(isSettled));
    return firstValueFrom(settled$, { defaultValue: undefined });
  }

  close(): void {
    this.isClosed = true;
    this.subscriptions.clear();
    this.changed$.complete();
    // Nobody waits for the answers on this socket.
    this.line?.abort();
  }

  private channels(): string[] {
    return [...new Set([...this.subscriptions].flatMap(({ channels }) => channels))];
  }

  /** To subscribe again changes nothing, so this is the heartbeat too. */
  private async subscribeAll(socket: RedisSocket): Promise<void> {
    const { client } = socket;
    if (client.listenerCount('message') === 0) client.on('message', this.hear);
    // It only tests whether Redis answers, so the ACL need not allow it.
    if (this.failures > 0)
      await socket.send(client.ping()).catch((error) => error.isForbidden || Promise.reject(error));
    const subscriptions = [...this.subscriptions];
    if (subscriptions.length === 0) return;
    this.isSubscribing = true;
    await socket.send(client.subscribe(...this.channels()));
    this.isSubscribing = false;
    this.failures = 0;
    for (const subscription of subscriptions) {
      if (subscription.socket === socket || !this.subscriptions.has(subscription)) continue;
      subscription.socket = socket;
      subscription.listener.changed?.(undefined);
    }
    this.changed$.next();
  }

  private pauseAfter({ reply }: RedisError): number | undefined {
    if (!this.isSubscribing) return undefined;
    this.isSubscribing = false;
    if (++this.failures < FAILURES_TO_BELIEVE) return undefined;
    this.timing.warnings?.once(
      `Redis takes no subscriptions (${reply ?? 'it hangs up on SUBSCRIBE'}). Without pub/sub, refresh(), top keys and ` +
        "the dashboard cover only their own replica, and other replicas' circuits and live changes take up to a second",
    );
    return Math.min(FIRST_PAUSE_MS * 2 ** (this.failures - FAILURES_TO_BELIEVE), LONGEST_PAUSE_MS);
  }

  /** For subscriptions that came after the socket's check began. */
  private catchUp(): void {
    const { socket } = this.line!;
    if (socket && [...this.subscriptions].some((subscription) => subscription.socket !== socket))
      this.subscribeAll(socket).catch((error: Error) => socket.end(error));
  }

  private announce(): void {
    const { outage } = this.line!;
    if (!outage) return this.catchUp();
    for (const subscription of this.subscriptions) {
      subscription.socket = undefined;
      subscription.listener.changed?.(outage);
    }
    this.changed$.next();
  }

  private readonly hear = (channel: string, text: string): void => {
    for (const { channels, listener } of this.subscriptions) {
      if (channels.includes(channel)) listener.message(channel, text);
    }
  };

  private unsubscribe(subscription: Subscription): void {
    if (!this.subscriptions.delete(subscription)) return;
    const [line, wanted] = [this.line!, this.channels()];
    const unwanted = subscription.channels.filter((channel) => !wanted.includes(channel));
    if (unwanted.length === 0 || line.outage) return;
    // An attempt under way may have subscribed already, and the ACL need not allow UNSUBSCRIBE.
    const { socket } = line;
    if (!socket) return line.reconnect();
    socket.send(socket.client.unsubscribe(...unwanted)).catch(() => socket.cause || line.reconnect());
  }
}
