import type { Configuration } from '../../config/environments.js';
import { Warnings } from '../../log.js';
import { isThenable } from '../../maybe-async.js';
import type { Runtime } from '../../runtime.js';
import { ClientShares } from '../../shedding/client-shares.js';
import { ClientKeys } from '../guard/client-keys.js';
import type { Transport } from '../transports/transport.js';

/** Callers with no address, or behind an unknown proxy, count as one client, which harms none of them. */
class NoWarnings extends Warnings {
  override once(): void {}
}

/** Tells an app's clients apart, and weighs them. */
export class Clients {
  readonly key: ((request: unknown) => unknown) | undefined;
  private readonly addresses: ClientKeys;
  private readonly shares = new ClientShares();

  constructor(
    private readonly runtime: Runtime,
    { settings }: Configuration,
  ) {
    this.key = settings.loadShedding?.key;
    this.addresses = new ClientKeys(settings, new NoWarnings());
  }

  /** What the `key` function gives. One that fails costs the request its name, and nothing more. */
  nameOf(request: unknown): string | undefined {
    try {
      const given = this.key!(request);
      if (typeof given === 'string' || typeof given === 'number' || typeof given === 'bigint')
        return String(given);
      if (given === undefined || given === null) return undefined;
      if (isThenable(given)) given.then(undefined, () => {});
      this.warn('must give a string at once');
    } catch {
      this.warn('threw. It runs before authentication, so request.user is not set');
    }
  }

  /** Counts a request that has to wait, and gives its client's weight. A client with no name is its address. */
  count(name: string | undefined, transport: Transport, request: unknown): number {
    // The marks keep a client from naming somebody's address.
    const client = name ? `k${name}` : `a${this.addresses.address(transport.origin(request))}`;
    return this.shares.count(client, this.runtime.clock.now());
  }

  private warn(fault: string): void {
    this.runtime.warnings.once(
      `The function loadShedding.key ${fault}. Such clients are told apart by address`,
    );
  }
}
