import { distinctUntilChanged, Subscription } from 'rxjs';
import type { EventHub } from '../events.js';
import { StorageUnavailableException } from '../exceptions.js';
import { log } from '../log.js';
import { after } from '../maybe-async.js';
import type { Clock } from '../time/clock.js';
import type { LimitStorage } from './limit-storage.js';
import type { LimitStore } from './limit-store.js';
import { MemoryLimitStore } from './memory/memory-limit-store.js';
import { release, retain } from './storage-users.js';

const STRAGGLERS_KEYS = 1000;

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
  private readonly subscriptions = new Subscription();
  /** It outlasts the others, as the storage gives up on its outbox only as it closes. */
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
    const opening = retain(this.storage, this.clock);
    this.state = 'starting';
    if (opening) this.starting = this.finishStart(opening);
    else this.becomeReady();
    this.handOver = this.storage.status.unsent$.subscribe((usage) =>
      this.events.unsent.next({ at: this.clock.now(), usage }),
    );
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

  async stop(): Promise<void> {
    const wasStarted = this.state === 'starting' || this.state === 'ready';
    if (this.state === 'new') this.limits = new MemoryLimitStore(this.clock, STRAGGLERS_KEYS);
    this.state = 'stopped';
    this.subscriptions.unsubscribe();
    if (wasStarted) await release(this.storage);
    this.handOver?.unsubscribe();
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
    this.reportOutages();
  }

  private async checkRetention(): Promise<void> {
    if (this.billed !== undefined) await this.storage.checkRetention?.(this.billed);
  }

  /** For what start-up could not know: a limit that a request makes up, or a server that comes later. */
  private warnOfLosses(): void {
    if (this.state === 'ready') this.checkRetention().catch((error: Error) => log.error(error.message));
  }

  private reportOutages(): void {
    let hasFailed = false;
    const outages$ = this.storage.status.outage$.pipe(distinctUntilChanged((a, b) => !a === !b));
    this.subscriptions.add(
      outages$.subscribe((error) => {
        hasFailed ||= error !== undefined;
        if (!hasFailed) return;
        if (error)
          log.error(
            `The storage is down, and limits follow onStorageError until it is back: ${error.message}`,
          );
        else log.log('The storage is up again');
        if (!error) this.warnOfLosses();
        const at = this.clock.now();
        this.events.storage.next(error ? { at, status: 'down', error } : { at, status: 'up' });
      }),
    );
  }
}
