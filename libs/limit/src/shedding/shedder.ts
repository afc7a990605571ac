import type { Workload } from '../adaptive/adaptive-limit.js';
import type { SheddingOverride } from '../config/module-options.js';
import { SHEDDING_DEFAULTS, sheddingOverrideSchema, type SheddingSettings } from '../config/module-schema.js';
import { parse } from '../config/problems.js';
import type { Duration } from '../config/value-types.js';
import type { PriorityLevel } from '../context/request-context.js';
import type { SheddingReason } from '../events.js';
import { LiveOverride, type Overridable } from '../live-override.js';
import type { Runtime } from '../runtime.js';
import type { ChangeInForce } from '../storage/live-changes.js';
import { type EventLoop, EventLoopGate } from './event-loop-gate.js';
import { LoadGroup } from './load-group.js';
import { LoadShedding, type SheddingStats } from './load-shedding.js';
import { RefusalLog } from './refusal-log.js';
import type { QueueOwner, RequestQueue, Standing } from './request-queue.js';

/** What metrics and the dashboard read. */
export interface SheddingSnapshot extends SheddingStats {
  /** Whether the module's options switch load shedding on. If not, no override can. */
  readonly configured: boolean;
  /** With the override, if there is one. */
  readonly settings: SheddingSettings;
  readonly override: ChangeInForce | undefined;
  /** `inFlight` includes the requests of routes that the limit does not hold. */
  readonly groups: { name: string; limit: number | undefined; inFlight: number; queued: number }[];
}

/** The load shedding of one app. A request passes the gate on the event loop, and then its group's limit. */
export class Shedder extends LoadShedding implements Overridable<SheddingSettings>, QueueOwner {
  readonly name = 'load-shedding';
  readonly configured: boolean;
  readonly gate: EventLoopGate;
  readonly refusals: RefusalLog;
  settings: SheddingSettings;
  private readonly base: SheddingSettings;
  private readonly groups: LoadGroup[] = [];
  private readonly liveOverride: LiveOverride<SheddingSettings>;

  /** `option` is the module's, and is absent when that is off. */
  constructor(
    readonly runtime: Runtime,
    option: { readonly maxWait: number } | undefined,
    loop?: EventLoop,
  ) {
    super();
    this.configured = runtime.enabled && option !== undefined;
    this.settings = this.base = { maxWait: (option ?? SHEDDING_DEFAULTS).maxWait, enabled: this.configured };
    this.refusals = new RefusalLog(runtime);
    this.gate = new EventLoopGate(this, () => this.groups.forEach((group) => group.startWaiters()), loop);
    this.liveOverride = new LiveOverride(runtime, 'shedding', this);
    if (this.configured) this.liveOverride.follow();
    runtime.onStop(() => {
      for (const queue of this.queues) queue.clear();
      this.refusals.end();
    });
  }

  private get queues(): RequestQueue[] {
    return [this.gate, ...this.groups].map(({ queue }) => queue);
  }

  group(name = 'default'): LoadGroup {
    let group = this.groups.find((each) => each.name === name);
    if (!group) this.groups.push((group = new LoadGroup(name, this, this.gate)));
    return group;
  }

  /** Refuses a request at once if it would only be surplus in a queue, and says which. */
  turnAway(standing: Standing, { limit, queue }: LoadGroup, workload: Workload): SheddingReason | undefined {
    const atGate = this.gate.queue.turnAway(standing);
    return atGate ?? (limit.mustQueue(workload) ? queue.turnAway(standing) : undefined);
  }

  stats(): SheddingStats {
    const { reason, counts } = this.refusals;
    const limited = this.groups.filter((group) => this.limitOf(group));
    const queued = (priority: PriorityLevel): number =>
      this.queues.reduce((sum, queue) => sum + queue.sizeOf(priority), 0);
    return {
      shedding: reason !== undefined,
      reason,
      limits: Object.fromEntries(limited.map(({ name, limit }) => [name, limit.limit])),
      queued: { critical: queued('critical'), normal: queued('normal'), low: queued('low') },
      refused: { ...counts },
    };
  }

  snapshot(): SheddingSnapshot {
    const { configured, settings } = this;
    const groups = this.groups.map((group) => ({
      name: group.name,
      limit: this.limitOf(group),
      inFlight: group.limit.inFlight,
      queued: group.queue.size,
    }));
    return { ...this.stats(), configured, settings, override: this.liveOverride.current, groups };
  }

  override(fields: SheddingOverride, duration: Duration): Promise<void> {
    return this.liveOverride.set(fields, duration);
  }

  restore(): Promise<void> {
    return this.liveOverride.restore();
  }

  settingsWith(fields: unknown): SheddingSettings {
    const settings = { ...this.base, ...parse(sheddingOverrideSchema, fields, 'loadShedding') };
    if (settings.enabled && !this.configured) {
      throw new Error(
        "An override cannot switch load shedding on: set the module's loadShedding option, with the module enabled",
      );
    }
    return settings;
  }

  use(settings: SheddingSettings): void {
    this.settings = settings;
    if (settings.enabled) return;
    for (const waiter of this.queues.flatMap((queue) => queue.clear())) waiter.resume('admitted');
    this.refusals.end();
  }

  private limitOf({ limit: { limit } }: LoadGroup): number | undefined {
    return this.settings.enabled && limit < Infinity ? limit : undefined;
  }
}
