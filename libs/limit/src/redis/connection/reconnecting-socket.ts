import type { Timer } from '../../time/timer-heap.js';
import { RedisError } from './redis-error.js';
import { CLOSED, RedisSocket, type SocketOwner } from './redis-socket.js';
import { NOT_SENT, type ScriptCall } from './script.js';
import type { Endpoint, Server } from './settings.js';
import { deadlineOf, judgeAt, type Timing } from './timing.js';

/** The longest that calls wait for the first socket, such as one to a master that has just been promoted. */
const FIRST_ATTEMPT_MS = 1000;
const FIRST_RETRY_MS = 25;
const LONGEST_RETRY_MS = 500;
/** Finds a dead socket while there is no traffic, and keeps idle timeouts from closing a live one. */
const HEARTBEAT_MS = 5000;
/** Without a heartbeat, a socket that was idle for longer may have been dropped along the way. */
const TRUSTED_IDLE_MS = HEARTBEAT_MS + 1000;
/** A server that closes a younger socket is in trouble, and is not just clearing out idle clients. */
const SETTLED_MS = 900;

/** What a socket is for. */
export interface Purpose {
  /** Whether a socket that was closed while idle may stay closed until the next call. */
  readonly isOnDemand?: boolean;
  /** Rejects unless the socket is fit for use. Runs on each new one, and whenever one is in doubt. */
  check(socket: RedisSocket): Promise<unknown>;
  /** An outage began or ended, or there is a new socket. */
  changed(): void;
  /** A command or an attempt to connect failed. */
  failed?(): void;
}

/** Calls that wait, for a socket to be opened or tested, until there is one or an outage. */
interface Wait {
  readonly over: Promise<void>;
  /** A server that is being promoted kills its clients, and rejects writes until then. So one failure is no outage. */
  isForSwitch?: boolean;
  end(): void;
}

/** An ordered call that has been sent. */
interface Sent {
  readonly socket: RedisSocket;
  readonly settled: Promise<void>;
}

/** Keeps one working socket to a server, and knows when there is none to be had. */
export class ReconnectingSocket implements SocketOwner {
  /** Unset while calls are sent, and while they wait for a socket. */
  outage: RedisError | undefined;
  /** Whether it has connected, with no outage since. */
  isUp = false;
  /** The socket in use. */
  socket: RedisSocket | undefined;
  /** The attempt to connect that is under way. It has a socket once it knows where to go. */
  private attempt: { socket?: RedisSocket } | undefined;
  private wait: Wait | undefined;
  /** The latest, until it has settled. */
  private ordered: Sent | undefined;
  private checking: { socket: RedisSocket; done: Promise<void> } | undefined;
  /** The number of freezes when the latest attempt or passed check began. After another, the socket is in doubt. */
  private freezes = 0;
  private timer?: Timer;
  private retryMs = FIRST_RETRY_MS;
  private isClosed = false;

  constructor(
    private readonly server: Server,
    private readonly timing: Timing,
    private readonly purpose: Purpose,
  ) {
    this.holdCalls(Math.min(timing.timeoutMs, FIRST_ATTEMPT_MS));
    void this.connect();
  }

  /** Sends the call once, and never on a socket that is in doubt. Rejects at once during an outage. */
  run(call: ScriptCall, isAsked = false, deadline?: number, earlier = this.ordered): Promise<unknown> {
    if (this.outage) return Promise.reject(this.outage);
    const now = this.timing.clock.now();
    const due = deadline ?? deadlineOf(this.timing, now);
    if (!this.wait) {
      if (this.socket && this.isTrusted(this.socket, now))
        return this.send(this.socket, call, now, due, isAsked, earlier);
      this.verify();
    }
    return this.wait!.over.then(() => {
      if (this.outage || !this.socket) return this.run(call, isAsked, due, earlier);
      return this.send(this.socket, call, this.timing.clock.now(), due, isAsked, earlier);
    });
  }

  /** Holds calls until the socket has passed a check, or a new one has. A dead socket may not say so, hence both. */
  verify(): void {
    if (this.wait || this.outage) return;
    const { clock, timeoutMs } = this.timing;
    const wait = this.holdCalls(timeoutMs);
    if (!this.socket) return void this.connect();
    void this.check();
    judgeAt(clock, clock.now() + timeoutMs / 4, () => this.wait === wait && !this.attempt && this.connect());
  }

  /** Moves to a new socket, as the server is now another. Calls wait for it, and those that were sent are answered. */
  reconnect(): void {
    void this.retire();
    this.abandonAttempt();
    if (!this.outage) (this.wait ?? this.holdCalls(this.timing.timeoutMs)).isForSwitch = true;
    void this.connect();
  }

  /** Lets calls that wait be sent, and calls that were sent be answered. */
  async close(): Promise<void> {
    if (this.isUp) await this.wait?.over;
    const drained = this.retire();
    this.abort();
    await drained;
  }

  /** Closes at once. */
  abort(): void {
    this.isClosed = true;
    this.timing.clock.clearTimer(this.timer);
    this.abandonAttempt();
    this.report(this.error(CLOSED));
    const { socket } = this;
    this.socket = undefined;
    socket?.end(CLOSED);
  }

  ended(socket: RedisSocket, cause: RedisError): void {
    if (socket === this.attempt?.socket) return this.failAttempt(cause);
    if (socket !== this.socket) return;
    this.socket = undefined;
    const isRoutine = socket.isIdle && this.timing.clock.now() - socket.openedAt > SETTLED_MS;
    // A socket in doubt proves nothing of the server, even by a refusal: the address may now lead to another.
    const isExcused = this.wait || this.hasFrozen() || (isRoutine && !cause.reply);
    if (this.outage || !isExcused) return this.fail(cause);
    if (this.attempt) return;
    if (this.wait) void this.connect();
    else if (this.timing.heartbeat || !this.purpose.isOnDemand) this.verify();
  }

  /** Redis words its refusals in many ways. The check tells an outage from the fault of one call. */
  async failed(error: RedisError, deadline: number): Promise<never> {
    if (error.reply && !error.isRedirection) {
      const { clock } = this.timing;
      this.purpose.failed?.();
      await new Promise<void>((resolve) => {
        const timer = clock.setTimer(deadline, resolve);
        void this.check().then(() => (clock.clearTimer(timer), resolve()));
      });
    }
    throw error;
  }

  private send(
    socket: RedisSocket,
    call: ScriptCall,
    now: number,
    deadline: number,
    isAsked: boolean,
    earlier: Sent | undefined,
  ): Promise<unknown> {
    if (call.isOrdered && earlier && earlier.socket !== socket) return earlier.settled.then(() => NOT_SENT);
    const reply = socket.evaluate(call, now, deadline, isAsked);
    if (!call.isOrdered) return reply;
    const settle = (): void => {
      if (this.ordered === sent) this.ordered = undefined;
    };
    const sent = (this.ordered = { socket, settled: reply.then(settle, settle) });
    return reply;
  }

  private isTrusted(socket: RedisSocket, now: number): boolean {
    return (
      this.timing.freezes.count(now) === this.freezes &&
      now - socket.activeAt < TRUSTED_IDLE_MS &&
      socket.client.stream.writable
    );
  }

  private hasFrozen(): boolean {
    return this.timing.freezes.count() !== this.freezes;
  }

  private async connect(): Promise<void> {
    if (this.isClosed) return;
    const attempt: { socket?: RedisSocket } = (this.attempt = {});
    this.freezes = this.timing.freezes.count();
    try {
      const endpoint: Endpoint = await this.server.locate();
      if (this.attempt !== attempt) return;
      const socket = (attempt.socket = new RedisSocket(endpoint, this.timing, this));
      await socket.connect();
      await this.purpose.check(socket);
    } catch (error) {
      if (this.attempt === attempt) this.failAttempt(this.error(error as Error));
    }
    if (this.attempt !== attempt) return;
    this.attempt = undefined;
    void this.retire();
    this.socket = attempt.socket;
    this.beat();
    this.report(undefined);
  }

  private failAttempt(cause: RedisError): void {
    this.abandonAttempt();
    // The check of the old socket may yet pass.
    if (this.socket) return;
    if (this.wait && this.hasFrozen()) void this.connect();
    else if (this.wait?.isForSwitch) this.after(FIRST_RETRY_MS, () => this.attempt || this.connect());
    else this.fail(cause);
  }

  private abandonAttempt(): void {
    const socket = this.attempt?.socket;
    this.attempt = undefined;
    socket?.end(CLOSED);
  }

  private retire(): Promise<void> | undefined {
    const { socket } = this;
    this.socket = undefined;
    return socket?.drain();
  }

  private async check(): Promise<void> {
    const { socket } = this;
    if (!socket) return;
    if (this.checking?.socket === socket) return this.checking.done;
    const freezes = this.timing.freezes.count();
    const done = this.purpose.check(socket).then(
      () => {
        if (socket !== this.socket) return;
        this.freezes = freezes;
        this.abandonAttempt();
        if (this.wait || this.outage) this.report(undefined);
      },
      (error: Error) => socket.end(error),
    );
    const checking = (this.checking = { socket, done });
    await done;
    if (this.checking === checking) this.checking = undefined;
  }

  private beat(): void {
    this.after(HEARTBEAT_MS, () => {
      // Only a socket that has lasted earns a quick retry, so that a flapping server is not hammered.
      this.retryMs = FIRST_RETRY_MS;
      if (!this.timing.heartbeat) return;
      this.beat();
      if (this.hasFrozen()) this.verify();
      else void this.check();
    });
  }

  private holdCalls(waitMs: number): Wait {
    const { clock, freezes } = this.timing;
    const freezesBefore = freezes.count();
    const giveUp = (): void => this.report(this.error(`no answer for ${waitMs} ms`));
    // Time in which the process was frozen is not the server's delay.
    let cancel = judgeAt(clock, clock.now() + waitMs, () => {
      if (freezes.count() === freezesBefore) giveUp();
      else cancel = judgeAt(clock, clock.now() + waitMs, giveUp);
    });
    let release!: () => void;
    const over = new Promise<void>((resolve) => (release = resolve));
    return (this.wait = { over, end: () => (cancel(), release()) });
  }

  private fail(cause: RedisError): void {
    this.purpose.failed?.();
    this.after(this.retryMs * (0.5 + Math.random() / 2), () => this.attempt || this.connect());
    this.retryMs = Math.min(2 * this.retryMs, LONGEST_RETRY_MS);
    this.report(cause);
  }

  private report(outage: RedisError | undefined): void {
    this.outage = outage;
    this.isUp = !outage;
    this.wait?.end();
    this.wait = undefined;
    if (!this.isClosed) this.purpose.changed();
  }

  private error(cause: Error | string): RedisError {
    return cause instanceof RedisError ? cause : new RedisError(this.server, cause);
  }

  /** There is one next step at a time: a heartbeat or a retry. */
  private after(delayMs: number, step: () => unknown): void {
    const { clock } = this.timing;
    clock.clearTimer(this.timer);
    if (!this.isClosed) this.timer = clock.setTimer(clock.now() + delayMs, step);
  }
}
