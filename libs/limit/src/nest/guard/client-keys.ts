import type { Configuration } from '../../config/environments.js';
import type { ProxyTrust } from '../../config/module-schema.js';
import { readKey } from '../../limits/arguments.js';
import { show, type Warnings } from '../../log.js';
import type { Origin } from '../transports/transport.js';
import { canonicalAddress, forwardedAddress } from '../../limits/client-address.js';

const NO_ADDRESS = 'unknown';
const BY_ADDRESS = '[address]';

export const STATE_PROXIES =
  "Add trustProxy to LimitModule's options: trustProxy: 1 behind one load balancer, or trustProxy: 0 if clients connect directly";

/** Tells one client from another. */
export class ClientKeys {
  /** The adapter's own setting, which it does not apply to a WebSocket's handshake. It is known only at start-up. */
  adapterTrust: ProxyTrust | undefined;
  /** Start-up stops if it sees a limit by address then, but it cannot see those that a selector makes up. */
  areProxiesUnknown = false;

  constructor(
    private readonly settings: Configuration['settings'],
    private readonly warnings: Pick<Warnings, 'once'>,
  ) {}

  address(origin: Origin | undefined): string {
    const address = origin && this.findAddress(origin);
    if (address) return address;
    // A socket forgets its address when the client hangs up, which is no fault of the settings.
    if (origin?.socket?.destroyed) return NO_ADDRESS;
    this.warnings.once(
      'Some callers have no address, as over a Unix socket or a microservice transport, and so share one allowance. ' +
        "Give their limit a key function or key: 'global', or set trustProxy",
    );
    return NO_ADDRESS;
  }

  /** The key for what the key function of this limit gave. */
  given(key: unknown, limit: string, origin: Origin | undefined): string {
    if (key === undefined || key === null || key === '') {
      this.warnings.once(
        `The key of the limit ${show(limit)} gave nothing: such requests are limited by address`,
      );
      return BY_ADDRESS + this.address(origin);
    }
    const text = readKey(key);
    // The adapter's `ip` knows nothing of `trustProxy` or of IPv6 subnets. It is slow to read, and always has a dot or a colon.
    const ip = /[.:]/.test(text) && origin?.ip;
    if (text === ip) return this.address(origin);
    // Within a longer key it is not replaced, as a client could then put it in a name to get a key for each address.
    if (ip && this.settings.trustProxy && !this.adapterTrust && text.includes(ip)) {
      this.warnings.once(
        `The key of the limit ${show(limit)} holds request.ip, which is the proxy's address for every client. ` +
          'Use the third argument: (request, context, { address }) => …',
      );
    }
    // A client must not be able to name the allowance of somebody's address.
    return text[0] === '[' && /^\[+address\]/.test(text) ? `[${text}` : text;
  }

  private findAddress(origin: Origin): string | undefined {
    if (this.areProxiesUnknown) {
      this.warnings.once(
        `A limit is keyed by address, and nothing says what stands before the app. ${STATE_PROXIES}`,
      );
    }
    const { trustProxy, ipv6Subnet } = this.settings;
    const forwardedFor = origin.headers?.['x-forwarded-for'];
    const peer = origin.socket?.remoteAddress;
    if (!forwardedFor) return canonicalAddress(origin.ip ?? peer, ipv6Subnet);

    const ip = trustProxy ? peer : (origin.ip ?? peer);
    const trust = trustProxy || (ip === peer && trustProxy === undefined && this.adapterTrust);
    const address = trust ? forwardedAddress(peer, String(forwardedFor), trust) : ip;
    if (trustProxy === undefined && address === peer) {
      this.warnings.once(
        'A request came with X-Forwarded-For, but no proxy is trusted. If the app is behind one, ' +
          'all its clients share one allowance: set trustProxy',
      );
    }
    return canonicalAddress(address, ipv6Subnet) ?? canonicalAddress(peer, ipv6Subnet);
  }
}
