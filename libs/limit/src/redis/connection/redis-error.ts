import { ReplyError } from 'ioredis';
import type { Endpoint } from './settings.js';

export const addressOf = ({ path, host, port }: Endpoint): string => path ?? `${host}:${port}`;

/** By class and not by `name`, which a minifier changes. */
export const isReply = (error: unknown): boolean => error instanceof ReplyError;

export const adviceOn = (reply: string): string =>
  reply.startsWith('MOVED ') ? ' (a Cluster must be given as an ioredis Cluster)' : '';

/** What went wrong, in words alone: ioredis's own errors carry their command, with its keys or its password. */
export class RedisError extends Error {
  override readonly name = 'RedisError';
  /** Redis's own words, if it was Redis that said no. */
  readonly reply: string | undefined;

  constructor(endpoint: Endpoint, cause: NodeJS.ErrnoException | string) {
    const text = typeof cause === 'string' ? cause : cause.message || String(cause.code);
    const words = text
      // The option that ioredis names here is ours, and no cause.
      .replace(/^Stream isn't writeable.*/, 'the connection was closed')
      .replace(/,? with args beginning.*/s, '')
      .replace(/\s+/g, ' ');
    super(`Redis at ${endpoint.label ?? addressOf(endpoint)}: ${words}${adviceOn(words)}`);
    this.reply = isReply(cause) ? words : undefined;
  }

  /** The keys are on another node of a Cluster, or on their way there. The call has not run. */
  get isRedirection(): boolean {
    return /^(MOVED|ASK|TRYAGAIN) /.test(this.reply ?? '');
  }

  /** The call is sure not to have run. Other errors may be a proxy's, which only gave up waiting for the answer. */
  get isTurnedAway(): boolean {
    return this.isRedirection || this.isAboutSlots || (this.reply ?? '').startsWith('NOPERM ');
  }

  /** The keys cannot share a script, as they lie in different slots or in one that is moving. The call has not run. */
  get isAboutSlots(): boolean {
    return /CROSSSLOT|^TRYAGAIN |same slot/.test(this.reply ?? '');
  }
}
