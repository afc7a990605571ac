// What works on a laptop, and not behind a proxy or in several processes.
import cluster from 'node:cluster';
import type { Limit } from '../../limits/limit.js';
import { show } from '../../log.js';
import { connectionLimitsOn } from '../connections/connection-limit.decorator.js';
import { STATE_PROXIES } from '../guard/client-keys.js';
import { globalsReach } from '../guard/coverage.js';
import { specsIn } from '../methods/method-spec.js';
import type { Finding, Site, Survey } from './survey.js';

const SHARE_IT = 'Give LimitModule a shared storage, such as storage: new RedisStorage(url, { namespace })';

/** As in `(x) => x.ip`, `req.ip`, `socket.remoteAddress` or `({ ip }) =>`, but not `request.body.ip` or `'x-real-ip'`. */
const READS_ADDRESS =
  /^(?:[^(=]*\()?(\w+)\b.*\b\1\??\.ips?\b|\breq(uest)?\??\.ips?\b|\.remoteAddress\b|^[^(]*\(\{[^{}]*\bips?\b/s;

/** A key function's third parameter holds nothing but the address. What this misses, `ClientKeys` warns of. */
const isByAddress = ({ settings: { key } }: Limit): boolean =>
  typeof key === 'function' ? key.length > 2 || READS_ADDRESS.test(String(key)) : key === 'ip';

/** Behind a proxy that nobody has named, all clients have one address. */
export function sharedAddress(survey: Survey): Finding | undefined {
  if (!survey.reach.areProxiesUnknown) return undefined;
  const { configuration, classes, sites, limits } = survey;
  // A selector may choose any declared limit. The `key` of one that `@Pace` names is of no account.
  const paced = classes.flatMap(specsIn).flatMap(({ paces }) => paces.map(({ name }) => name));
  const selectable = limits.filter(
    ({ name }) => name in configuration.settings.limits && !paced.includes(name),
  );
  const atHandlers = sites.map((site) => ({
    place: site.route.name,
    met: limitsAt(site, survey, selectable),
  }));
  const atHandshakes = classes.map((type) => {
    const names = survey.served(type, 'gateway') === 'yes' ? connectionLimitsOn(type) : [];
    return { place: type.name, met: limits.filter(({ name }) => names?.includes(name)) };
  });
  const use = [...atHandlers, ...atHandshakes].find(({ met }) => met.some(isByAddress));
  if (!use) return undefined;
  const text =
    `The limit ${show(use.met.find(isByAddress)!.name)} on ${show(use.place)} is keyed by address, and nothing says ` +
    `what stands before the app. Behind a proxy, all clients would share one allowance. ${STATE_PROXIES}`;
  return { text, isCertain: true };
}

/** The limits that outside clients can meet at a handler. */
function limitsAt(site: Site, { reach, covers }: Survey, selectable: Limit[]): Limit[] {
  const { type, handler, kind, route, served } = site;
  if (served !== 'yes' || kind === 'microservice') return [];
  if (kind === 'field' && !reach.runsOnFields(type, 'guards')) return [];
  return [...site.covers, ...(globalsReach(handler, reach) ? covers.global : [])]
    .flatMap(({ scope }) => route.choicesFor(scope))
    .flatMap((choice) => (typeof choice === 'function' ? selectable : choice));
}

export function blindTrust({ configuration, reach }: Survey): Finding | undefined {
  const trustsByAddress = configuration.settings.propagation?.trust && reach.isHybrid;
  const text =
    'propagation.trust goes by address, and nothing says what stands before the app. ' +
    `Behind a trusted proxy, every stranger would be trusted. ${STATE_PROXIES}`;
  return trustsByAddress && reach.areProxiesUnknown ? { text, isCertain: true } : undefined;
}

export function multipliedLimits({ limits }: Survey): Finding | undefined {
  // PM2 sets these two in each of its workers, forked ones included.
  const isWorker = cluster.isWorker || process.env.pm_id || process.env.NODE_APP_INSTANCE;
  const text = `This is a node:cluster or PM2 worker on memory storage, so each limit is multiplied by the number of workers. ${SHARE_IT}`;
  return isWorker && limits.length > 0 ? { text } : undefined;
}

export function forgottenQuotas({ limits, configuration }: Survey): Finding | undefined {
  const quotas = limits.filter(({ settings }) => settings.algorithm === 'calendar-window');
  const names = quotas.map(({ name }) => show(name)).join(', ');
  const text = `Each restart erases the calendar window of ${names}, as it is on memory storage. ${SHARE_IT}`;
  return names && !configuration.isLocal ? { text } : undefined;
}
