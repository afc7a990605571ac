import type { Redis } from 'ioredis';
import { onAbort } from '../../time/abort.js';
import type { Timer } from '../../time/timer-heap.js';
import { ioredis } from './ioredis.js';
import { isReply, RedisError } from './redis-error.js';
import type { ScriptCall } from './script.js';
import type { Endpoint } from './settings.js';
import { afterThaw, deadlineOf, TIMEOUTS_PER_CALL, type Timing } from './timing.js';

/** Connecting takes several round trips, so each of its steps gets at least this long. */
export const CONNECT_STEP_MS = 1000;
export const connectingMs = ({ timeoutMs }: Timing): number => 2 * Math.max(timeoutMs, CONNECT_STEP_MS);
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

/** Puts one question to a server, on a socket of its own. Rejects with a `RedisError`. */
export async function withSocket<T>(
  endpoint: Endpoint,
  timing: Timing,
  ask: (socket: RedisSocket) => Promise<T>,
): Promise<T> {
  if (timing.clock.stopped.aborted) throw new RedisError(endpoint, CLOSED);
  const socket = new RedisSocket(endpoint, timing);
  const stopListening = onAbort(timing.clock.stopped, () => socket.end(CLOSED));
  try {
    await socket.connect();
    return await ask(socket);
  } finally {
    stopListening();
    socket.end(CLOSED);
  }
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
  private watchdog?: Timer;
  private onIdle?: () => void;
  private drained?: Promise<void>;

  constructor(
    readonly endpoint: Endpoint,
    private readonly timing: Timing,
    private readonly onEnd?: (socket: RedisSocket, cause: RedisError) => void,
  ) {
    this.openedAt = this.activeAt = timing.clock.now();
    this.silenceMs = connectingMs(timing);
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
    this.expect(deadline);
    return command.then(this.answered, (error: Error) => Promise.reject(this.explain(error)));
  }

  /** Runs a script, and sends its source if Redis does not have it. Rejects with a `RedisError`. */
  evaluate(call: ScriptCall, deadline = deadlineOf(this.timing)): Promise<unknown> {
    const { script, keys, args = [], isSentWhole } = call;
    const { client } = this;
    if (call.isAsked) client.asking().catch(() => {});
    const name = isSentWhole ? 'eval' : 'evalsha';
    const all = [isSentWhole ? script.source : script.sha, keys.length, ...keys, ...args];
    const command = script.replies === 'binary' ? client.callBuffer(name, all) : client.call(name, all);
    this.expect(deadline);
    return command.then(this.answered, (error: Error) => {
      if (isSentWhole || !isReply(error) || !error.message.startsWith('NOSCRIPT')) throw this.explain(error);
      // It is sent before this one counts as answered, or a socket that is draining would end in between.
      return this.answered(this.evaluate({ ...call, isSentWhole: true }, afterThaw(deadline, this.timing)));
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
    this.onEnd?.(this, this.cause);
  }

  private expect(deadline: number): void {
    if (this.deadlines.push(deadline) === 1) this.activeAt = this.timing.clock.now();
    if (!this.watchdog) this.watch(deadline);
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
    this.watchdog = clock.setTimeLimit(Math.min(activeAt + silenceMs, firstDeadline), () => {
      const now = clock.now();
      const deadline = this.deadlines.reduce((a, b) => Math.min(a, b), Infinity);
      if (this.isIdle) this.stopWatching();
      else if (this.activeAt === activeAt && now >= activeAt + silenceMs)
        this.end(`no answer for ${silenceMs} ms`);
      else if (now >= deadline) this.end(`answers are over ${TIMEOUTS_PER_CALL * timeoutMs} ms behind`);
      else this.watch(deadline);
    });
  }

  private stopWatching(): void {
    this.timing.clock.clearTimer(this.watchdog);
    this.watchdog = undefined;
  }
}
