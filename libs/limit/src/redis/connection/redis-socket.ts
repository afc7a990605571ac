import type { Redis } from 'ioredis';
import { ioredis } from './ioredis.js';
import { isReply, RedisError } from './redis-error.js';
import type { ScriptCall } from './script.js';
import type { Endpoint } from './settings.js';
import { deadlineOf, judgeAt, type Timing } from './timing.js';

/** Connecting takes several round trips, so each of its steps gets at least this long. */
export const CONNECT_STEP_MS = 1000;
export const CLOSED = 'the connection was closed';

/** Whatever the user's settings, ioredis must never queue, retry, resend or reshape anything. */
const PLAIN_CLIENT = {
  lazyConnect: true,
  retryStrategy: null,
  reconnectOnError: null,
  enableOfflineQueue: false,
  autoResendUnfulfilledCommands: false,
  enableAutoPipelining: false,
  enableReadyCheck: false,
  disableClientInfo: true,
  commandTimeout: undefined,
  socketTimeout: undefined,
  disconnectTimeout: 0,
  keyPrefix: '',
  readOnly: false,
  monitor: false,
  stringNumbers: false,
  protocol: 2,
  replyMapping: 'legacy',
  maintNotifications: 'disabled',
} as const;

/** Hears what befalls a socket. */
export interface SocketOwner {
  ended(socket: RedisSocket, cause: RedisError): void;
  /** A script failed. Its caller gets the rejection that this gives. */
  failed(error: RedisError, deadline: number): Promise<never>;
}

/** One socket to Redis, never reopened. It ends at its first error, or when Redis is silent or too slow. */
export class RedisSocket {
  readonly client: Redis;
  readonly openedAt: number;
  /** When it last had to answer, or did so with more to come. */
  activeAt: number;
  /** Why it ended, once it has. */
  cause?: RedisError;
  /** One for each command that awaits its answer. Answers come in order. */
  private readonly deadlines: number[] = [];
  private silenceMs: number;
  private cancelWatchdog?: () => void;
  private onIdle?: () => void;
  private drained?: Promise<void>;

  constructor(
    readonly endpoint: Endpoint,
    private readonly timing: Timing,
    private readonly owner?: SocketOwner,
  ) {
    this.openedAt = this.activeAt = timing.clock.now();
    this.silenceMs = 2 * Math.max(timing.timeoutMs, CONNECT_STEP_MS);
    this.client = new ioredis.Redis({ ...endpoint, ...PLAIN_CLIENT, connectTimeout: this.silenceMs });
    this.client.on('error', (error) => this.end(error)).on('end', () => this.end(CLOSED));
  }

  /** Whether no command awaits its answer. */
  get isIdle(): boolean {
    return this.deadlines.length === 0;
  }

  async connect(): Promise<void> {
    await this.send(this.client.connect(), Infinity);
    this.silenceMs = this.timing.timeoutMs;
    this.stopWatching();
  }

  /** Watches over a command of `client`. Rejects with a `RedisError`. */
  send<T>(command: Promise<T>, deadline = deadlineOf(this.timing)): Promise<T> {
    this.expect(deadline, this.timing.clock.now());
    return command.then(this.answered, (error: Error) => Promise.reject(this.explain(error)));
  }

  /** For a command that only tests whether Redis answers, and which the ACL need not allow. */
  async sendIfPermitted(command: Promise<unknown>): Promise<void> {
    await this.send(command).catch((error: RedisError) => error.isForbidden || Promise.reject(error));
  }

  /** Runs a script of the socket's own checks. Its owner hears of no failure but the socket's end. */
  probe({ script, keys }: Omit<ScriptCall, 'args'>): Promise<unknown> {
    const run = (name: string, body: string) => this.send(this.client.call(name, body, keys.length, ...keys));
    return run('evalsha', script.sha).catch((error: RedisError) => {
      if (!error.reply?.startsWith('NOSCRIPT')) throw error;
      return run('eval', script.source);
    });
  }

  /** Runs a script. `isAsked` follows an ASK redirection, which holds for one command. */
  evaluate(
    call: ScriptCall,
    now: number,
    deadline: number,
    isAsked = false,
    isCached = !call.isSentWhole,
  ): Promise<unknown> {
    const { script, keys, args } = call;
    const { client, timing } = this;
    // Redis is not to blame for a deadline that passed while the process did not run.
    if (timing.freezes.hasThawedSince(deadline, now)) deadline = deadlineOf(timing, now);
    if (isAsked) client.asking().catch(() => {});
    const name = isCached ? 'evalsha' : 'eval';
    const all = [isCached ? script.sha : script.source, keys.length, ...keys, ...args];
    const command = script.replies === 'binary' ? client.callBuffer(name, all) : client.call(name, all);
    this.expect(deadline, now);
    return command.then(this.answered, (cause: Error) => {
      if (isCached && isReply(cause) && cause.message.startsWith('NOSCRIPT')) {
        const again = this.evaluate(call, timing.clock.now(), deadline, isAsked, false);
        return this.answered(again);
      }
      const error = this.explain(cause);
      return this.owner?.failed(error, deadline) ?? Promise.reject(error);
    });
  }

  /** Ends once what was sent has been answered or given up. */
  async drain(): Promise<void> {
    if (!this.isIdle) await (this.drained ??= new Promise((resolve) => (this.onIdle = resolve)));
    this.end(CLOSED);
  }

  /** Commands that await their answers reject with the first cause given. */
  end(cause: Error | string): void {
    if (this.cause) return;
    this.cause = RedisError.from(this.endpoint, cause);
    this.stopWatching();
    if (this.client.status !== 'end') this.client.disconnect();
    // A frozen server would never close its side.
    this.client.stream?.destroy();
    this.owner?.ended(this, this.cause);
  }

  private expect(deadline: number, now: number): void {
    if (this.deadlines.push(deadline) === 1) this.activeAt = now;
    if (!this.cancelWatchdog) this.watch(deadline);
  }

  private readonly answered = <T>(reply: T): T => {
    this.deadlines.shift();
    if (this.isIdle) this.onIdle?.();
    else this.activeAt = this.timing.clock.now();
    return reply;
  };

  private explain(error: Error): RedisError {
    if (!isReply(error)) this.end(error);
    this.answered(undefined);
    return this.cause ?? new RedisError(this.endpoint, error);
  }

  private watch(firstDeadline: number): void {
    if (this.cause) return;
    const { clock, timeoutMs } = this.timing;
    const { activeAt, silenceMs } = this;
    this.cancelWatchdog = judgeAt(clock, Math.min(activeAt + silenceMs, firstDeadline), () => {
      const now = clock.now();
      const deadline = this.deadlines.reduce((a, b) => Math.min(a, b), Infinity);
      if (this.isIdle) this.stopWatching();
      else if (this.activeAt === activeAt && now >= activeAt + silenceMs)
        this.end(`no answer for ${silenceMs} ms`);
      else if (now >= deadline) this.end(`answers are over ${deadlineOf({ clock, timeoutMs }, 0)} ms behind`);
      else this.watch(deadline);
    });
  }

  private stopWatching(): void {
    this.cancelWatchdog?.();
    this.cancelWatchdog = undefined;
  }
}
