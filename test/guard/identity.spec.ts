import { describe, expect, it } from '@jest/globals';
import { Controller, Get, UseGuards } from '@nestjs/common';
import { FastifyAdapter } from '@nestjs/platform-fastify';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { type Decision, type LimitModuleOptions, RateLimitDecision, Throttle } from 'nestjs-limit';
import { eventually } from '../support/eventually.js';
import { HOST, later, PLATFORMS, serve, type Server, type Setup } from './rig.js';

@Controller()
@UseGuards(Throttle)
class Routes {
  @Get()
  key(@RateLimitDecision() decision: Decision) {
    return decision.key;
  }
}

const TWO = { rate: '1/min', burst: 2 };
const via = (addresses: string | string[]) => ({ 'x-forwarded-for': addresses });
const keyOf = async (app: Server, addresses: string | string[]) => (await app.get('/', via(addresses))).body;

async function passes(app: Server, addresses: string[]): Promise<number> {
  const replies = await Promise.all(addresses.map((address) => app.get('/', via(address))));
  return replies.filter(({ status }) => status === 200).length;
}

function unixSocket(): string {
  const folder = mkdtempSync(join(tmpdir(), 'limit-'));
  later(() => rmSync(folder, { recursive: true }));
  return join(folder, 'app.sock');
}

describe.each(PLATFORMS)('a client of %s', (platform) => {
  const start = (options: LimitModuleOptions, setup?: Setup) =>
    serve({ limits: { default: TWO }, ...options }, { platform, controllers: [Routes], ...setup });
  const forged = [1, 2, 3, 4, 5].map((n) => `198.51.100.${n}, 203.0.113.1`);

  it('is the address that the trusted proxy saw, whatever the client put before it', async () => {
    const app = await start({ trustProxy: 1 });

    expect(await passes(app, forged)).toBe(2);
    expect(await passes(app, ['203.0.113.2'])).toBe(1);
    expect(app.warnings).toEqual([]);
  });

  it('is its socket if no proxy is trusted, with one warning', async () => {
    const app = await start({});

    expect(await passes(app, forged)).toBe(2);
    expect(await app.remaining('default')).toBe(0);
    expect(app.warnings).toEqual([expect.stringMatching(/X-Forwarded-For.*trustProxy/)]);
  });

  it("is found by the adapter's own proxy setting too, with no warning", async () => {
    const app = await start(
      {},
      platform === 'Fastify'
        ? { adapter: new FastifyAdapter({ trustProxy: 'loopback' }) }
        : { prepare: (app) => app.getHttpAdapter().getInstance().set('trust proxy', 'loopback') },
    );

    expect(await keyOf(app, forged[0])).toBe('203.0.113.1');
    expect(app.warnings).toEqual([]);
  });

  it('is the first address outside the trusted subnets', async () => {
    const app = await start({ trustProxy: ['loopback', '10.0.0.0/8'] });
    const stranger = await start({ trustProxy: ['10.0.0.0/8'] });

    expect(await keyOf(app, ['198.51.100.1, 203.0.113.1', '10.1.1.1:4711,10.2.2.2'])).toBe('203.0.113.1');
    expect(await keyOf(stranger, '203.0.113.1')).toBe(HOST);
  });

  it('is one client throughout an IPv6 /64', async () => {
    const app = await start({ trustProxy: 1 });
    const addresses = Array.from({ length: 100 }, (_, n) => `2001:${n % 2 ? 'DB8' : 'db8'}:1:2:${n}::aF`);

    expect(await passes(app, addresses)).toBe(2);
    expect(await passes(app, ['2001:db8:1:3::1'])).toBe(1);
  });

  it('is its proxy if what was forwarded is no address', async () => {
    const app = await start({ trustProxy: 1, limits: { default: { rate: '99/s' } } });

    for (const junk of ['unknown', ',', '', '1.2.3', '[', 'x'.repeat(8000)]) {
      expect(await keyOf(app, junk)).toBe(HOST);
    }
  });

  it('shares an allowance with all others on a Unix socket, with one warning', async () => {
    const app = await start({}, { socketPath: unixSocket() });

    expect(await app.statuses(3)).toEqual([200, 200, 429]);
    expect(app.warnings).toEqual([expect.stringContaining('share one allowance')]);
  });

  it('keeps its own behind a trusted proxy on a Unix socket', async () => {
    const app = await start({ trustProxy: 1 }, { socketPath: unixSocket() });

    expect(await keyOf(app, forged[0])).toBe('203.0.113.1');
  });

  it('is everyone under the key "global"', async () => {
    const app = await start({ trustProxy: 1, limits: { default: { ...TWO, key: 'global' } } });

    expect(await passes(app, ['203.0.113.1', '203.0.113.2', '203.0.113.3'])).toBe(2);
    expect(await app.remaining('default', 'global')).toBe(0);
  });

  it('is its address if the key gives nothing, and no key can spend that allowance', async () => {
    const key = ({ headers }) => (headers.key === 'null' ? null : headers.key);
    const app = await start({ limits: { default: { ...TWO, key } } });
    const { body: byAddress } = await app.get();

    for (const key of [HOST, byAddress]) expect(await app.statuses(2, '/', { key })).toEqual([200, 200]);
    expect(await app.statuses(1, '/', { key: '' })).toEqual([200]);
    expect(await app.statuses(1, '/', { key: 'null' })).toEqual([429]);
    expect(app.warnings).toEqual([expect.stringMatching(/'default' gave nothing/)]);
  });
});

it('gives no warning of a client that hung up before the guard read its address', async () => {
  let hasPassed = false;
  const prepare = (app) =>
    app.use((request, _, next) =>
      request.socket.destroy().on('close', () => (next(), setImmediate(() => (hasPassed = true)))),
    );
  const app = await serve({ limits: { default: TWO } }, { controllers: [Routes], prepare });

  await expect(app.get()).rejects.toThrow();
  await eventually(() => hasPassed);
  expect([app.warnings, await app.remaining('default', 'unknown')]).toEqual([[], 2]);
});
