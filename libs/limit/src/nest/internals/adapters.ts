// The HTTP servers' own settings, which neither has a public way to read.
import type { HttpAdapterHost } from '@nestjs/core';
import proxyAddr from 'proxy-addr';
import type { ProxyTrust } from '../../config/module-schema.js';

/** Whom Express's `trust proxy` or Fastify's `trustProxy` trusts, if it was set, be it to nobody. */
export function adapterTrustOf({ httpAdapter }: HttpAdapterHost): ProxyTrust | undefined {
  const server = Object(httpAdapter?.getInstance());
  const { settings } = server;
  if (settings) return settings['@@symbol:trust_proxy_default'] ? undefined : settings['trust proxy fn'];
  const options = Object.getOwnPropertySymbols(server).find(
    ({ description }) => description === 'fastify.options',
  );
  const given = options && server[options].trustProxy;
  if (given === undefined || typeof given === 'function') return given;
  if (!given || given === true) return () => given === true;
  if (typeof given === 'number') return (_, hop) => hop < given;
  return proxyAddr.compile(typeof given === 'string' ? given.trim().split(/\s*,\s*/) : given);
}
