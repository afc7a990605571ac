import { Subject } from 'rxjs';
import { describeError, LoggableError, show } from '../../log.js';
import { Clock } from '../../time/clock.js';
import { Wakeup } from '../../time/wakeup.js';
import type { StorageStatus } from '../limit-storage.js';
import type { StorageBackend, StorageChange, StorageReading } from '../storage-backend.js';

const RETRY_MS = 250;
/** A timeout is counted in parts, so that a stall of this process, however long, uses up only one. */
const PARTS_OF_TIMEOUT = 4;
const PROBE_KEPT_MS = 1000;

/** The backend does not keep the contract, and no wait will mend that. */
class BackendFault extends LoggableError {}

/** A backend, with time limits. Any failure begins an outage, which a test write ends. */
export class BackendLink {
  /** Real time, whatever the app's clock. */
  readonly clock = new Clock();
  readonly changed$ = new Subject<void>();
  private outage: Error | undefined;
  /** Those of the update that began the outage. A lock on one of them must not make it flap. */
  private failedKeys: readonly string[] = [];
  private readonly retry = new Wakeup(this.clock, () => void this.probe().catch(() => {}));
  private readonly underWay = new Set<AbortController>();
  private isClosed = false;

  constructor(
    private readonly backend: StorageBackend,
    /** Begins every key. */
    readonly prefix: string,
    readonly timeoutMs: number,
    private readonly status: StorageStatus,
  ) {}

  get isUp(): boolean {
    return !this.outage;
  }

  /** Rejects only if the backend is at fault. */
  async open(): Promise<void> {
    await this.probe().catch((error: Error) => error.cause instanceof BackendFault && Promise.reject(error));
  }

  /** Rejects on any failure, and at once in an outage. */
  update(keys: readonly string[], change: StorageChange, deadline = Infinity): Promise<void> {
    return this.outage ? Promise.reject(this.outage) : this.tryUpdate(keys, change, deadline);
  }

  async read(key: string): Promise<StorageReading> {
    if (this.outage) throw this.outage;
    const { backend } = this;
    if (backend.read) return this.watch([key], Infinity, (signal) => backend.read!(key, signal));
    let reading!: StorageReading;
    await this.update([key], ([value], now) => {
      reading = { value, now };
      return [];
    });
    return reading;
  }

  close(): void {
    this.isClosed = true;
    this.outage = new Error('The storage is closed');
    this.retry.stop();
    for (const controller of this.underWay) controller.abort(this.outage);
    this.changed$.complete();
    this.clock.release();
  }

  private async probe(): Promise<void> {
    const key = `${this.prefix}probe`;
    const keys = [...new Set([key, ...this.failedKeys])].sort();
    const write: StorageChange = (_, now) => [
      { key, value: Buffer.of(1), expiresAt: Math.ceil(now + PROBE_KEPT_MS) },
    ];
    await this.tryUpdate(keys, write, Infinity);
    this.report(undefined);
  }

  private tryUpdate(keys: readonly string[], change: StorageChange, deadline: number): Promise<void> {
    return this.watch(keys, deadline, async (signal) => {
      let isCalled = false;
      const checked: StorageChange = (values, now) => {
        // Its callers have had their answers from elsewhere.
        signal.throwIfAborted();
        isCalled = true;
        if (values?.length !== keys.length || !values.every((value) => !value || ArrayBuffer.isView(value)))
          throw new BackendFault('update() must give change() a Buffer or undefined for each key');
        if (!Number.isFinite(now))
          throw new BackendFault(
            `update() must give change() the time as epoch milliseconds, but gave ${show(now)}`,
          );
        return change(values, now);
      };
      await this.backend.update(keys, checked, signal);
      if (!isCalled) throw new BackendFault('update() must call change() before it resolves');
    });
  }

  /** It ends in time even if the backend ignores the signal. */
  private async watch<T>(
    keys: readonly string[],
    deadline: number,
    work: (signal: AbortSignal) => Promise<T>,
  ): Promise<T> {
    const { clock, timeoutMs } = this;
    const controller = new AbortController();
    const { signal } = controller;
    const countDown = (parts: number): void => {
      if (parts === 0) controller.abort(new LoggableError(`no answer for ${timeoutMs} ms`));
      else timer = clock.setTimeLimit(clock.now() + timeoutMs / PARTS_OF_TIMEOUT, () => countDown(parts - 1));
    };
    let timer;
    countDown(PARTS_OF_TIMEOUT);
    this.underWay.add(controller);
    try {
      if (clock.now() >= deadline) throw new LoggableError('it cannot keep up with the calls');
      return await new Promise<T>((resolve, reject) => {
        signal.addEventListener('abort', () => reject(signal.reason));
        work(signal).then(resolve, reject);
      });
    } catch (cause) {
      throw this.fail(keys, cause);
    } finally {
      clock.clearTimer(timer);
      this.underWay.delete(controller);
    }
  }

  private fail(keys: readonly string[], cause: unknown): Error {
    const error = new Error(`The ${this.backend.kind} storage: ${describeError(cause)}`, { cause });
    if (this.isClosed) return error;
    this.status.errors++;
    if (!this.outage) this.failedKeys = keys;
    this.retry.within(RETRY_MS * (0.5 + Math.random()));
    this.report(error);
    return error;
  }

  private report(outage: Error | undefined): void {
    if (this.isClosed) return;
    const isNews = !outage !== !this.outage;
    this.outage = outage;
    this.status.outage$.next(outage);
    if (isNews) this.changed$.next();
  }
}
