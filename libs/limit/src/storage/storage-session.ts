import type { Subscription } from 'rxjs';
import type { EventHub } from '../events.js';
import { StorageUnavailableException } from '../exceptions.js';
import { log } from '../log.js';
import { after } from '../maybe-async.js';
import type { Clock } from '../time/clock.js';
import type { LimitStorage } from './limit-storage.js';
import type { LimitStore } from './limit-store.js';
import { MemoryLimitStore } from './memory/memory-limit-store.js';

const STRAGGLERS_KEYS = 1000;
/** An outage's cause may change, as when a server that was absent turns down the password. It is logged no more often. */
const CAUSE_EVERY_MS = 10_000;

/** Apps may share a storage: the first to start opens it, and the last to stop closes it. */
const uses = new WeakMap<LimitStorage, { apps: number; readonly opening: Promise<void> | undefined }>();

/** One app's use of a storage. It starts with the app or, in a test that skips `init()`, on first use. */
export class StorageSession {
  /** The storage's own once that has started. It still answers after the stop, for calls that outlast the app. */
  limits: LimitStore = {
    isShared: false,
    run: (operations, next) => after(this.start(), () => this.limits.run(operations, next)),
    takeNow: () => undefined,
    watchSlots: () => () => {},
  };
  private state: 'new' | 'starting' | 'ready' | 'stopped' = 'new';
  private starting?: Promise<void>;
  /** The first limit whose counts the storage must not drop. */
  private billed?: string;
  /** What the log last said of the present outage. */
  private logged?: { readonly cause: string; readonly at: number };
  private outages?: Subscription;
  private handOver?: Subscription;

  constructor(
    readonly storage: LimitStorage,
    private readonly clock: Clock,
    private readonly events: EventHub,
  ) {
    if (!storage.changes) {
      throw new TypeError(
        'The storage extends LimitStorage, and so lacks all that keeps limits. For a storage of your own, use ' +
          "new SharedStorage(backend, { namespace }) from 'nestjs-limit/storage', with a backend that has `kind` and `update(keys, change)`",
      );
    }
  }

  get isUp(): boolean {
    return this.storage.status.outage$.value === undefined;
  }

  /** Gives a promise only while the storage is connecting. It rejects, for good, if the storage is set up wrongly. */
  start(): Promise<void> | undefined {
    if (this.state !== 'new') return this.starting;
    const { storage, clock, events } = this;
    const use = uses.get(storage) ?? { apps: 0, opening: storage.open(clock) };
    uses.set(storage, use);
    use.apps++;
    this.state = 'starting';
    this.handOver = storage.status.unsent$.subscribe((usage) =>
      events.unsent.next({ at: clock.now(), usage }),
    );
    if (use.opening) this.starting = this.finishStart(use.opening);
    else this.becomeReady();
    return this.starting;
  }

  /** Tells of a limit whose counts go on an invoice. */
  mustRetain(limit: string): void {
    if (this.billed !== undefined) return;
    this.billed = limit;
    this.warnOfLosses();
  }

  /** On memory storage the change is in force by the time this returns. */
  async publish(policy: string, id: string, value: unknown, durationMs: number): Promise<void> {
    if (this.start()) await this.starting;
    if (this.state === 'stopped') throw new StorageUnavailableException(policy);
    await this.storage.changes.publish(id, value, durationMs)?.catch(() => {
      throw new StorageUnavailableException(policy);
    });
  }

  /** While another app shares the storage, that one's stop will do it. */
  async flush(): Promise<void> {
    if (this.state === 'ready' && uses.get(this.storage)!.apps === 1) await this.limits.flush?.();
  }

  async stop(): Promise<void> {
    const wasStarted = this.state === 'starting' || this.state === 'ready';
    if (this.state === 'new') this.limits = new MemoryLimitStore(this.clock, STRAGGLERS_KEYS);
    this.state = 'stopped';
    this.outages?.unsubscribe();
    if (wasStarted && --uses.get(this.storage)!.apps === 0) await this.closeStorage();
    // The storage gives up on its outbox only as it closes.
    this.handOver?.unsubscribe();
  }

  private async closeStorage(): Promise<void> {
    const { storage } = this;
    uses.delete(storage);
    const closing = storage.close();
    storage.changes.inForce$.next(new Map());
    await closing;
    if (!uses.has(storage)) storage.status.outage$.next(undefined);
  }

  private async finishStart(opening: Promise<void>): Promise<void> {
    try {
      await opening;
      await this.checkRetention();
    } catch (error) {
      // Nest runs no shutdown hook after a failed start, and an open socket would keep the process alive.
      await this.stop();
      throw error;
    }
    this.starting = undefined;
    this.becomeReady();
  }

  private becomeReady(): void {
    this.limits = this.storage.limits;
    if (this.state !== 'starting') return;
    this.state = 'ready';
    this.outages = this.storage.status.outage$.subscribe((error) => this.report(error));
  }

  private async checkRetention(): Promise<void> {
    if (this.billed !== undefined) await this.storage.checkRetention?.(this.billed);
  }

  /** For what start-up could not know: a limit that a request makes up, or a server that comes later. */
  private warnOfLosses(): void {
    if (this.state === 'ready') this.checkRetention().catch((error: Error) => log.error(error.message));
  }

  private report(error: Error | undefined): void {
    const [at, logged] = [this.clock.now(), this.logged];
    if (!error && !logged) return;
    if (error && logged && (error.message === logged.cause || at - logged.at < CAUSE_EVERY_MS)) return;
    this.logged = error && { cause: error.message, at };
    if (error && logged) return log.error(`The storage is still down: ${error.message}`);
    if (error) {
      log.error(`The storage is down, and limits follow onStorageError until it is back: ${error.message}`);
      return this.events.storage.next({ at, status: 'down', error });
    }
    log.log('The storage is up again');
    this.warnOfLosses();
    this.events.storage.next({ at, status: 'up' });
  }
}
