import { Observable, Subject } from 'rxjs';
import { show, Warnings } from '../log.js';
import type { Connection } from './connection/connection.js';
import { Script } from './connection/script.js';
import { fromJson, toJson } from './fleet/entries.js';

const PUBLISH = new Script(`return redis.call('PUBLISH', ARGV[1], ARGV[2])`);

/** Sends a script to the node that holds the shared state. */
export type Run = (script: Script, args: string[]) => Promise<unknown>;

interface Channel {
  readonly messages: Subject<unknown>;
  /** Absent while the storage is closed. `settled` resolves when the subscription stands, or has failed. */
  subscription?: { readonly settled: Promise<void>; end(): void };
}

/** JSON over the pub/sub channels of a namespace. Listeners outlast a connection, as an app listens before its storage starts. */
export class Channels {
  private readonly channels = new Map<string, Channel>();
  private readonly warnings = new Warnings();
  // A # field, so that logging the storage shows no password.
  #redis?: { connection: Connection; run: Run };

  open(connection: Connection, run: Run): void {
    this.#redis = { connection, run };
    for (const [name, channel] of this.channels) this.subscribe(connection, name, channel);
  }

  close(): void {
    this.#redis = undefined;
    for (const channel of this.channels.values()) {
      channel.subscription?.end();
      channel.subscription = undefined;
    }
  }

  listen(name: string): Observable<unknown> {
    return new Observable((listener) => {
      const channel = this.channels.get(name) ?? this.add(name);
      const subscription = channel.messages.subscribe(listener);
      return () => {
        subscription.unsubscribe();
        if (channel.messages.observed) return;
        this.channels.delete(name);
        channel.subscription?.end();
      };
    });
  }

  /** Resolves once each channel that has a listener is subscribed to, or has failed to be. */
  async settled(): Promise<void> {
    for (const { subscription } of this.channels.values()) await subscription?.settled;
  }

  /** Gives how many processes received it: 0 during an outage, and `undefined` in a Cluster, whose nodes count only their own. */
  async publish(name: string, message: unknown): Promise<number | undefined> {
    if (!this.#redis) return 0;
    const { connection, run } = this.#redis;
    return run(PUBLISH, [connection.prefix + name, toJson(message)]).then(
      (receivers) => (connection.isCluster ? undefined : Number(receivers)),
      () => 0,
    );
  }

  private add(name: string): Channel {
    const channel = { messages: new Subject<unknown>() };
    this.channels.set(name, channel);
    if (this.#redis) this.subscribe(this.#redis.connection, name, channel);
    return channel;
  }

  private subscribe(connection: Connection, name: string, channel: Channel): void {
    let settle!: () => void;
    const settled = new Promise<void>((resolve) => (settle = resolve));
    const unsubscribe = connection.subscribe([connection.prefix + name], {
      message: (fullName, text) => {
        const message = fromJson(text);
        if (message !== undefined) channel.messages.next(message);
        else this.warnings.once(`Ignoring messages on ${show(fullName)} that this version cannot read`);
      },
      changed: settle,
    });
    channel.subscription = {
      settled,
      end() {
        settle();
        unsubscribe();
      },
    };
  }
}
