import type { BreakerFields } from '../config/breaker-schema.js';
import { notDeclared } from '../config/problems.js';
import { show } from '../log.js';
import type { Runtime } from '../runtime.js';
import { BreakerCore, type BreakerSnapshot } from './breaker-core.js';
import { BreakerHandle } from './breaker-handle.js';
import { type Breaker, CircuitBreakers } from './breaker.js';
import { readCircuitKey } from './circuit/circuit-key.js';

/** Every breaker of one app, by name. */
export class BreakerRegistry extends CircuitBreakers {
  readonly breakers = new Map<string, BreakerCore>();
  private readonly declared: ReadonlyMap<string, BreakerFields | undefined>;

  constructor(
    private readonly runtime: Runtime,
    declared: Record<string, BreakerFields | undefined>,
  ) {
    super();
    this.declared = new Map(Object.entries(declared).filter(([, fields]) => fields));
  }

  get(name: string, key?: string | number): Breaker {
    return new BreakerHandle(this.core(name), readCircuitKey(key));
  }

  list(): Breaker[] {
    this.declareTheRest();
    return [...this.breakers.values()].map((core) => new BreakerHandle(core, undefined));
  }

  snapshots(): BreakerSnapshot[] {
    return [...this.breakers.values()].map((core) => core.snapshot());
  }

  core(name: string): BreakerCore {
    if (this.breakers.has(name) || this.declared.has(name)) return this.declare(name);
    const known = new Set([...this.declared.keys(), ...this.breakers.keys()]);
    throw new Error(`Unknown breaker ${show(name)}: ${notDeclared('breaker', known)}`);
  }

  /** Gives the breaker, and makes it if it is new. The module's entry of that name outranks a decorator's `own` fields. */
  declare(name: string, own?: BreakerFields): BreakerCore {
    let core = this.breakers.get(name);
    if (core && !own) return core;
    const fields = { ...this.declared.get('default'), ...own, ...this.declared.get(name) };
    // A lazy module's decorator comes after the entry has been made.
    if (core) core.redefine(fields);
    else this.breakers.set(name, (core = new BreakerCore(name, fields, this.runtime)));
    return core;
  }

  /** Makes the module's breakers that no decorator has. `default` is there to be inherited, unless it is asked for. */
  declareTheRest(): void {
    for (const name of this.declared.keys()) if (name !== 'default') this.declare(name);
  }
}
