import { Subject } from 'rxjs';
import { show, Warnings } from '../log.js';
import type { MessageBus } from '../storage/message-bus.js';
import type { Connection } from './connection/connection.js';
import { Script } from './connection/script.js';
import { fromJson, toJson } from './fleet/entries.js';

const BROADCAST = new Script(`return redis.call('PUBLISH', ARGV[1], ARGV[2])`);

/** Carries messages to every replica of a namespace, through pub/sub. */
export class RedisBus implements MessageBus {
  readonly messages$ = new Subject<unknown>();
  private readonly warnings = new Warnings();
  // Private in earnest, so that logging the storage shows no password.
  #publish?: (text: string) => Promise<unknown>;

  /** `run` sends a script to the node that holds the shared state. Gives the channel that `hear` is to be fed from. */
  open(connection: Connection, run: (script: Script, args: string[]) => Promise<unknown>): string {
    const channel = `${connection.prefix}broadcast`;
    this.#publish = (text) => run(BROADCAST, [channel, text]);
    return channel;
  }

  close(): void {
    this.#publish = undefined;
  }

  send(message: unknown): void {
    this.#publish?.(toJson(message)).catch(() => {});
  }

  hear(channel: string, text: string): void {
    const message = fromJson(text);
    if (message !== undefined) this.messages$.next(message);
    else this.warnings.once(`Ignoring messages on ${show(channel)} that this version cannot read`);
  }
}
