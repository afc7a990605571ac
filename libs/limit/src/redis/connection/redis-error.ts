import { ioredis } from './ioredis.js';
import type { Endpoint } from './settings.js';

export const addressOf = ({ path, host, port }: Endpoint): string => path ?? `${host}:${port}`;

/** By class and not by `name`, which a minifier changes. */
export const isReply = (error: unknown): boolean => error instanceof ioredis.ReplyError;

const adviceOn = (reply: string): string =>
  reply.startsWith('MOVED ') ? ' (a Cluster must be given as an ioredis Cluster)' : '';

/** As Redis 6.2 to 8 and Valkey word it, in a script and outside. */
const FORBIDDEN = /NOPERM |ACL failure in script|The user executing the script can't/;
const MISTAKES = [
  FORBIDDEN,
  /WRONGPASS |NOAUTH |invalid password|DENIED Redis is running in protected mode/,
  /DB index is out of range|SELECT is not allowed|cluster support disabled|MOVED \d|unknown command .eval/i,
  // Node's words for a certificate that the settings do not trust. One that has expired is the server's trouble.
  /self.signed certificate|unable to (verify the first|get local issuer) certificate|does not match certificate/,
];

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

  static from(endpoint: Endpoint, cause: unknown): RedisError {
    if (cause instanceof RedisError) return cause;
    return new RedisError(endpoint, typeof cause === 'string' ? cause : Object(cause));
  }

  get isForbidden(): boolean {
    return FORBIDDEN.test(this.message);
  }

  /** Redis is there, and no wait will mend this: the settings or the user's rights are wrong. */
  get isMistake(): boolean {
    return MISTAKES.some((words) => words.test(this.message));
  }

  /** The keys are on another node of a Cluster, or on their way there. The call has not run. */
  get isRedirection(): boolean {
    return /^(MOVED|ASK|TRYAGAIN) /.test(this.reply ?? '');
  }

  /** The keys cannot share a script, as they lie in different slots or in one that is moving. The call has not run. */
  get isAboutSlots(): boolean {
    return /CROSSSLOT|^TRYAGAIN |same slot/.test(this.reply ?? '');
  }
}
