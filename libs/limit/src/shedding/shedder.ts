import type { Workload } from '../adaptive/adaptive-limit.js';
import type { SheddingOverride } from '../config/module-options.js';
import { SHEDDING_DEFAULTS, sheddingOverrideSchema, type SheddingSettings } from '../config/module-schema.js';
import { parse } from '../config/problems.js';
import type { Duration } from '../config/value-types.js';
import type { SheddingReason } from '../events.js';
import { LiveOverride, type Overridable } from '../live-override.js';
import type { Runtime } from '../runtime.js';
import { type EventLoop, EventLoopGate, NODE_LOOP } from './event-loop-gate.js';
import { LoadGroup } from './load-group.js';
import type { PriorityLevel } from '../context/priority.js';
import { LoadShedding, type SheddingStats } from './load-shedding.js';
import { RefusalLog } from './refusal-log.js';
import { type QueueOwner, RequestQueue, type Standing } from './request-queue.js';
import type { SheddingSnapshot } from './shedding-snapshot.js';

/** The load shedding of one app. A request passes the gate on the event loop, and then its group's limit. */
export class Shedder extends LoadShedding implements Overridable<SheddingSettings> {
  readonly name = 'load-shedding';
  readonly configured: boolean;
  readonly gate: EventLoopGate;
  settings: SheddingSettings;
  private readonly base: SheddingSettings;
  private readonly groups = new Map<string, LoadGroup>();
  private readonly refusals: RefusalLog;
  private readonly liveOverride: LiveOverride<SheddingSettings>;

  constructor(
    private readonly runtime: Runtime,
    /** The module's option, which is absent when it is off. */
    option: { readonly maxWait: number } | undefined,
    loop: EventLoop = NODE_LOOP,
  ) {
    super();
    const { clock } = runtime;
    this.configured = runtime.enabled && option !== undefined;
    this.settings = this.base = { maxWait: (option ?? SHEDDING_DEFAULTS).maxWait, enabled: this.configured };
    this.refusals = new RefusalLog(runtime);
    this.gate = new EventLoopGate(clock, loop, new RequestQueue(clock, this.ownerFor('event-loop')), () => {
      for (const group of this.groups.values()) group.startWaiters();
    });
    this.liveOverride = new LiveOverride(runtime, 'shedding', this);
    if (this.configured) this.liveOverride.follow();
    runtime.onStop(() => this.stop());
  }

  /** Whether a request was refused within the last second. */
  get isShedding(): boolean {
    return this.refusals.reason !== undefined;
  }

  group(name: string): LoadGroup {
    let group = this.groups.get(name);
    if (!group) {
      group = new LoadGroup(name, this.runtime.clock, this.ownerFor('latency'), this.gate);
      this.groups.set(name, group);
    }
    return group;
  }

  /** Refuses a request at once if it would only be surplus in a queue, and says which. */
  turnsAway(
    standing: Standing,
    { group, workload }: { group: LoadGroup; workload: Workload },
  ): SheddingReason | undefined {
    if (this.gate.queue.turnsAway(standing)) return 'event-loop';
    return group.turnsAway(standing, workload) ? 'latency' : undefined;
  }

  stats(): SheddingStats {
    const { reason, counts } = this.refusals;
    const limits = [...this.groups.values()].map(({ name, limit }) => [name, limit.limit] as const);
    const queued = (priority: PriorityLevel): number =>
      this.queues().reduce((sum, queue) => sum + queue.sizeOf(priority), 0);
    return {
      shedding: reason !== undefined,
      reason,
      limits: Object.fromEntries(limits.filter(([, limit]) => this.settings.enabled && limit < Infinity)),
      queued: { critical: queued('critical'), normal: queued('normal'), low: queued('low') },
      refused: { ...counts },
    };
  }

  snapshot(): SheddingSnapshot {
    const stats = this.stats();
    const limits = new Map(Object.entries(stats.limits));
    return {
      ...stats,
      configured: this.configured,
      settings: this.settings,
      override: this.liveOverride.current,
      groups: [...this.groups.values()].map(({ name, limit, queue }) => ({
        name,
        limit: limits.get(name),
        inFlight: limit.inFlight,
        queued: queue.size,
      })),
    };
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
    for (const waiter of this.gate.queue.clear()) waiter.pass();
    for (const { queue, limit } of this.groups.values()) {
      for (const waiter of queue.clear()) waiter.start(limit.enter(waiter.workload));
    }
    this.refusals.end();
  }

  private stop(): void {
    for (const queue of this.queues()) queue.clear();
    this.refusals.end();
  }

  private queues() {
    return [this.gate, ...this.groups.values()].map(({ queue }) => queue);
  }

  private ownerFor(reason: SheddingReason): QueueOwner {
    return {
      maxWaitMs: () => this.settings.maxWait,
      onRefusal: (priority) => this.refusals.add(priority, reason),
    };
  }
}
