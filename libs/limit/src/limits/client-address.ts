import ipaddr from 'ipaddr.js';
import type { IncomingMessage } from 'node:http';
import { isIP, isIPv4 } from 'node:net';
import proxyAddr from 'proxy-addr';
import type { ProxyTrust } from '../config/module-schema.js';

const IPV4_MAPPED = '::ffff:';
const NAT64 = ipaddr.IPv6.parseCIDR('64:ff9b::/96');

/** Drops a port, brackets and a zone id. */
function bare(address: string): string {
  const text = address.trim();
  return (/^\[(.*)\]/.exec(text) ?? /^([\d.]+):\d*$/.exec(text) ?? [text, text])[1].replace(/%.*/, '');
}

/** The address from which the last trusted proxy got the request. */
export function forwardedAddress(peer: string | undefined, forwardedFor: string, trust: ProxyTrust): string {
  const headers = { 'x-forwarded-for': forwardedFor.split(',').map(bare).join() };
  return proxyAddr({ headers, socket: { remoteAddress: peer } } as unknown as IncomingMessage, trust);
}

/** One text for every way to write a client's address or IPv6 subnet, and `undefined` for what is no address. */
export function canonicalAddress(address: string | undefined, ipv6Subnet: number): string | undefined {
  if (!address) return undefined;
  // Nearly every socket has one of these two forms, and parsing costs more than the decision.
  const unmapped = address.startsWith(IPV4_MAPPED) ? address.slice(IPV4_MAPPED.length) : address;
  if (isIPv4(unmapped)) return unmapped;

  const text = bare(address);
  if (!isIP(text)) return undefined;
  const parsed = ipaddr.process(text);
  if (parsed.kind() === 'ipv4') return parsed.toString();
  if (parsed.match(NAT64)) return parsed.toByteArray().slice(12).join('.');
  if (ipv6Subnet === 128) return parsed.toString();
  const network = parsed
    .toByteArray()
    .map((byte, i) => byte & (0xff00 >> Math.min(8, Math.max(0, ipv6Subnet - 8 * i))));
  return `${ipaddr.fromByteArray(network).toString()}/${ipv6Subnet}`;
}
