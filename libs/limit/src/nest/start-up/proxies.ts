import type { HttpAdapterHost } from '@nestjs/core';
import type { Configuration } from '../../config/environments.js';
import type { Limit } from '../../limits/limit.js';
import { show } from '../../log.js';
import { kindOf } from '../discovery.js';
import { globalsReach } from '../guard/coverage.js';
import { adapterTrustOf } from '../internals/adapters.js';
import { certain, type Finding } from './findings.js';
import type { Survey } from './guard-gaps.js';

/** Whether the app says what stands before it. Ask no earlier than `onModuleInit`, as `main.ts` may set the adapter. */
export const areProxiesStated = ({ settings }: Configuration, adapterHost: HttpAdapterHost): boolean =>
  settings.trustProxy !== undefined || adapterTrustOf(adapterHost) !== undefined;

export const STATE_PROXIES =
  "Add trustProxy to LimitModule's options: trustProxy: 1 behind one load balancer, or trustProxy: 0 if clients connect directly";

/** As in `request.ip`, `request.socket.remoteAddress` or `({ ip }) =>`, but not `request.body.ip` or `'x-real-ip'`. */
const READS_ADDRESS = /\b(r|req|request)\??\.ips?\b|\.remoteAddress\b|^[^(]*\(\{[^{}]*\bips?\b/;

/** A key function's third parameter holds nothing but the address. */
const isByAddress = ({ settings: { key } }: Limit): boolean =>
  typeof key === 'function' ? key.length > 2 || READS_ADDRESS.test(String(key)) : key === 'ip';

/** Behind a proxy that nobody has named, all clients have one address. A selector may choose any of `selectable`. */
export function sharedAddresses(
  { sites, globals, reach, entrances }: Survey,
  selectable: readonly Limit[],
  { isLocal, settings }: Configuration,
): Finding[] {
  if (isLocal || settings.trustProxy !== undefined || reach.adapterTrust) return [];
  const atHandlers = sites.flatMap(({ handler, route, covers, served }) => {
    const kind = kindOf(handler);
    if (served !== 'yes' || kind === 'microservice' || (kind === 'field' && !reach.guardsFields)) return [];
    return [...covers, ...(globalsReach(handler, reach) ? globals : [])]
      .flatMap(({ scope }) => route.choicesFor(scope))
      .flatMap((choice) => (typeof choice === 'function' ? selectable : choice))
      .map((limit) => ({ limit, place: route.name }));
  });
  const use = [...atHandlers, ...entrances].find(({ limit }) => isByAddress(limit));
  if (!use) return [];
  return [
    certain(
      `The limit ${show(use.limit.name)} on ${show(use.place)} is keyed by address, and nothing says ` +
        `what stands before the app. Behind a proxy, all clients would share one allowance. ${STATE_PROXIES}`,
    ),
  ];
}
