import { Inject, Injectable } from '@nestjs/common';
import { BreakerRegistry } from '../breakers/breaker-registry.js';
import type { BreakerSnapshot } from '../breakers/breaker-snapshot.js';
import type { LimitSnapshot } from '../limits/limit-snapshot.js';
import { LimiterRegistry } from '../limits/limiter-registry.js';
import { RUNTIME } from '../nest/tokens.js';
import { Runtime } from '../runtime.js';
import { Shedder, type SheddingSnapshot } from '../shedding/shedder.js';

/** 1 for the state in force, 0 for the others. */
export const statesOf = ({ state }: BreakerSnapshot) => ({ closed: 0, open: 0, 'half-open': 0, [state]: 1 });

/** What this process has counted since start-up. Limits and breakers can appear later, so each reading lists them anew. */
@Injectable()
export class Counters {
  constructor(
    @Inject(RUNTIME) readonly runtime: Runtime,
    private readonly limiterRegistry: LimiterRegistry,
    private readonly breakerRegistry: BreakerRegistry,
    private readonly shedder: Shedder,
  ) {}

  limits(): LimitSnapshot[] {
    return this.limiterRegistry.snapshots();
  }

  breakers(): BreakerSnapshot[] {
    return this.breakerRegistry.snapshots();
  }

  shedding(): SheddingSnapshot {
    return this.shedder.snapshot();
  }

  /** Nothing until the app has had an event. */
  events(): { held: number; dropped: Record<string, number> } | undefined {
    const { isInUse, held, drops } = this.runtime.backlog;
    return isInUse ? { held: held.size, dropped: drops.counts } : undefined;
  }

  storage(): { kind: string; isUp: boolean; errors: number } {
    const { storage, isUp } = this.runtime.session;
    return { kind: storage.kind, isUp, errors: storage.status.errors };
  }
}
