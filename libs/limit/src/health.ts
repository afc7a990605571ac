import { Injectable } from '@nestjs/common';
import { BreakerRegistry } from './breakers/breaker-registry.js';
import { LimiterRegistry } from './limits/limiter-registry.js';
import { Runtime } from './runtime.js';

/** In the shape that `@nestjs/terminus` takes from a health indicator. */
export type LimitHealthResult = {
  limit: {
    /** `'down'` only while the storage is down and some limit's policy is `'deny'`. */
    status: 'up' | 'down';
    storage: 'up' | 'down';
    /** The breakers whose circuit is open or half-open. Keyed circuits are left out. */
    openCircuits: string[];
  };
};

/** The health of the app's limits. An open circuit is somebody else's outage, and leaves the app healthy. */
@Injectable()
export class LimitHealth {
  /** @internal */
  constructor(
    private readonly runtime: Runtime,
    private readonly limiters: LimiterRegistry,
    private readonly breakers: BreakerRegistry,
  ) {}

  /** Reads what is already known, and so never waits for the storage. */
  async check(): Promise<LimitHealthResult> {
    const { isUp } = this.runtime.session;
    const denies = this.limiters.snapshots().some(({ needsStorage }) => needsStorage);
    const open = this.breakers.snapshots().filter(({ state }) => state !== 'closed');
    return {
      limit: {
        status: !isUp && denies ? 'down' : 'up',
        storage: isUp ? 'up' : 'down',
        openCircuits: open.map(({ name }) => name),
      },
    };
  }
}
