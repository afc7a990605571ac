// The HTTP servers' own settings, which neither has a public way to read.
import type { HttpAdapterHost } from '@nestjs/core';

/** Whether Express's `trust proxy` or Fastify's `trustProxy` was set, be it to nothing. */
export function hasOwnProxySetting({ httpAdapter }: HttpAdapterHost): boolean {
  const server = Object(httpAdapter?.getInstance());
  if (server.settings) return server.settings['@@symbol:trust_proxy_default'] === false;
  const options = Object.getOwnPropertySymbols(server).find(
    ({ description }) => description === 'fastify.options',
  );
  return options !== undefined && server[options].trustProxy !== undefined;
}
