import { Wakeup } from '../../time/wakeup.js';
import { RedisError } from './redis-error.js';
import { CLOSED, RedisSocket } from './redis-socket.js';
import type { ScriptCall } from './script.js';
import type { Server } from './settings.js';
import { afterThaw, deadlineOf, Hold, type Timing } from './timing.js';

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
  /** A command or an attempt to connect failed. It may give a pause before the next attempt, in milliseconds. */
  failed(cause: RedisError): number | void;
}

/** An attempt to connect. It has a socket once it knows where to go. */
interface Attempt {
  socket?: RedisSocket;
  /** The latest freeze before it, or its latest passed check, began. After another, the socket is in doubt. */
  thawedAt: number;
}

/** An attempt that succeeded. */
interface Link extends Attempt {
  socket: RedisSocket;
  checking?: Promise<void>;
}

type State =
  | { kind: 'starting'; hold: Hold; attempt?: Attempt }
  | { kind: 'up'; link: Link }
  /** A dead socket may not say so, and so a new one races its check. */
  | { kind: 'doubted'; link: Link; hold: Hold; attempt?: Attempt }
  /** A server that is being promoted kills its clients, and rejects writes until then. So one failure is no outage. */
  | { kind: 'reopening'; hold: Hold; attempt?: Attempt; isForSwitch?: boolean }
  /** The socket was closed while idle, and the next call opens another. */
  | { kind: 'resting' }
  | { kind: 'down'; outage: RedisError; attempt?: Attempt }
  | { kind: 'closed'; outage: RedisError };

/** Any state, for code that minds only what it holds. */
type Parts = { kind: string; link?: Link; hold?: Hold; attempt?: Attempt; outage?: RedisError };

/** Keeps one working socket to a server, and knows when there is none to be had. */
export class ReconnectingSocket {
  private state: State;
  private retryMs = FIRST_RETRY_MS;
  /** There is one next step at a time: a heartbeat or a retry. */
  private readonly nextStep: Wakeup;

  constructor(
    private readonly server: Server,
    private readonly timing: Timing,
    private readonly purpose: Purpose,
  ) {
    this.nextStep = new Wakeup(timing.clock, () => this.step());
    this.state = { kind: 'starting', hold: this.holdCalls(Math.min(timing.timeoutMs, FIRST_ATTEMPT_MS)) };
    void this.connect();
  }

  /** Unset while calls are sent, and while they wait for a socket. */
  get outage(): RedisError | undefined {
    return this.parts.outage;
  }

  /** Whether it has connected, with no outage since. */
  get isUp(): boolean {
    return this.state.kind !== 'starting' && !this.outage;
  }

  get socket(): RedisSocket | undefined {
    return this.parts.link?.socket;
  }

  /** Sends the call once, and never on a socket that is in doubt. Rejects at once during an outage. */
  run(call: ScriptCall, deadline = deadlineOf(this.timing)): Promise<unknown> {
    const { state, outage } = this;
    if (outage) return Promise.reject(outage);
    if (state.kind === 'up' && this.isTrusted(state.link)) return this.send(state.link, call, deadline);
    this.verify();
    return this.parts.hold!.over.then(() => {
      const { link } = this.parts;
      return link ? this.send(link, call, deadline) : this.run(call, deadline);
    });
  }

  /** Holds calls until the socket has passed a check, or a new one has. */
  verify(): void {
    const { state } = this;
    const { clock, timeoutMs } = this.timing;
    if (state.kind === 'resting') this.reopen();
    if (state.kind !== 'up') return;
    const doubted = this.enter({ kind: 'doubted', link: state.link, hold: this.holdCalls(timeoutMs) });
    void this.check(state.link);
    clock.setTimeLimit(clock.now() + timeoutMs / 4, () => this.state === doubted && this.connect());
  }

  /** Moves to a new socket, as the server is now another. Calls wait for it, and those that were sent are answered. */
  reconnect(): void {
    const { state } = this;
    if (state.kind === 'closed') return;
    if (state.kind === 'down' || state.kind === 'starting') this.enter({ ...state, attempt: undefined });
    else this.enter({ kind: 'reopening', hold: this.heldCalls(), isForSwitch: true });
    void this.connect();
  }

  /** Lets calls that wait be sent, and calls that were sent be answered. */
  async close(): Promise<void> {
    if (this.isUp) await this.parts.hold?.over;
    await this.shut();
  }

  /** Closes at once. */
  abort(): void {
    const { socket } = this;
    void this.shut();
    socket?.end(CLOSED);
  }

  private get parts(): Parts {
    return this.state;
  }

  private readonly ended = (socket: RedisSocket, cause: RedisError): void => {
    const { link, hold, attempt } = this.parts;
    if (socket === attempt?.socket) return this.failAttempt(attempt, cause);
    if (socket !== link?.socket) return;
    // A socket in doubt proves nothing of the server, even by a refusal: the address may now lead to another.
    if (hold) return this.reopen();
    const isRoutine = socket.isIdle && this.timing.clock.now() - socket.openedAt > SETTLED_MS;
    if (!this.hasFrozenSince(link) && (!isRoutine || cause.reply)) this.fail(cause);
    else if (this.timing.heartbeat || !this.purpose.isOnDemand) this.reopen();
    else this.enter({ kind: 'resting' });
  };

  private send(link: Link, call: ScriptCall, deadline: number): Promise<unknown> {
    const { timing } = this;
    const due = afterThaw(deadline, timing);
    return link.socket.evaluate(call, due).catch(async (error: RedisError) => {
      if (!error.reply || error.isRedirection) throw error;
      this.purpose.failed(error);
      // Redis words its refusals in many ways. The check tells an outage from the fault of one call.
      if (this.parts.link) await timing.clock.awaitUntil(afterThaw(due, timing), this.check(this.parts.link));
      throw error;
    });
  }

  /** Ends whatever the next state does not take over. */
  private enter(state: State): State {
    const [{ link, hold, attempt }, next]: Parts[] = [this.state, state];
    this.state = state;
    if (attempt !== next.attempt && attempt !== next.link) attempt?.socket?.end(CLOSED);
    if (link !== next.link) void link?.socket.drain();
    if (hold !== next.hold) hold?.end();
    return state;
  }

  private announce(state: State): void {
    this.enter(state);
    this.purpose.changed();
  }

  private reopen(): void {
    this.enter({ kind: 'reopening', hold: this.heldCalls(), attempt: this.parts.attempt });
    void this.connect();
  }

  private shut(): Promise<void> | undefined {
    const { socket } = this;
    this.nextStep.stop();
    this.enter({ kind: 'closed', outage: new RedisError(this.server, CLOSED) });
    return socket?.drain();
  }

  /** Unless an attempt is under way. */
  private async connect(): Promise<void> {
    if (this.parts.attempt) return;
    const attempt: Attempt = (this.parts.attempt = { thawedAt: this.timing.clock.thawedAt() });
    const isCurrent = (): boolean => this.parts.attempt === attempt;
    try {
      const endpoint = await this.server.locate();
      if (!isCurrent()) return;
      const link = Object.assign(attempt, { socket: new RedisSocket(endpoint, this.timing, this.ended) });
      await link.socket.connect();
      await this.purpose.check(link.socket);
      if (!isCurrent()) return;
      this.stepIn(HEARTBEAT_MS);
      this.announce({ kind: 'up', link });
    } catch (error) {
      if (isCurrent()) this.failAttempt(attempt, RedisError.from(this.server, error));
    }
  }

  private failAttempt(attempt: Attempt, cause: RedisError): void {
    const { state, parts } = this;
    parts.attempt = undefined;
    attempt.socket?.end(CLOSED);
    // The check of the old socket may yet pass.
    if (state.kind === 'doubted') return;
    if (parts.hold && this.hasFrozenSince(attempt)) void this.connect();
    else if (state.kind === 'reopening' && state.isForSwitch) this.stepIn(FIRST_RETRY_MS);
    else this.fail(cause);
  }

  private fail(outage: RedisError): void {
    this.stepIn(this.purpose.failed(outage) ?? this.retryMs * (0.5 + Math.random() / 2));
    this.retryMs = Math.min(2 * this.retryMs, LONGEST_RETRY_MS);
    this.announce({ kind: 'down', outage });
  }

  private check(link: Link): Promise<void> {
    const thawedAt = this.timing.clock.thawedAt();
    const passed = (): void => {
      link.thawedAt = thawedAt;
      if (this.state.kind === 'doubted' && this.state.link === link) this.announce({ kind: 'up', link });
    };
    return (link.checking ??= this.purpose
      .check(link.socket)
      .then(passed, (error: Error) => link.socket.end(error))
      .finally(() => (link.checking = undefined)));
  }

  private step(): void {
    const { link, hold, outage } = this.parts;
    if (!link) return void ((hold ?? outage) && this.connect());
    // Only a socket that has lasted earns a quick retry, so that a flapping server is not hammered.
    this.retryMs = FIRST_RETRY_MS;
    if (!this.timing.heartbeat) return;
    this.stepIn(HEARTBEAT_MS);
    if (this.hasFrozenSince(link)) this.verify();
    else void this.check(link);
  }

  private stepIn(delayMs: number): void {
    this.nextStep.cancel();
    this.nextStep.within(delayMs);
  }

  private heldCalls(): Hold {
    return this.parts.hold ?? this.holdCalls(this.timing.timeoutMs);
  }

  /** An attempt outlasts the wait, and ends the outage if it succeeds. */
  private holdCalls(waitMs: number): Hold {
    return new Hold(this.timing.clock, waitMs, () => {
      const outage = new RedisError(this.server, `no answer for ${waitMs} ms`);
      this.stepIn(FIRST_RETRY_MS);
      this.announce({ kind: 'down', outage, attempt: this.parts.attempt });
    });
  }

  private isTrusted(link: Link): boolean {
    const now = this.timing.clock.now();
    const { activeAt, client } = link.socket;
    return !this.hasFrozenSince(link, now) && now - activeAt < TRUSTED_IDLE_MS && client.stream.writable;
  }

  private hasFrozenSince({ thawedAt }: Attempt, now?: number): boolean {
    return this.timing.clock.thawedAt(now) !== thawedAt;
  }
}
