import { describe, expect, it } from '@jest/globals';
import { Controller, Get } from '@nestjs/common';
import axios from 'axios';
import { request } from 'node:http';
import { setTimeout as sleep } from 'node:timers/promises';
import { RateLimitException } from 'nestjs-limit';
import { protectAxios, protectFetch } from 'nestjs-limit/clients';
import OpenAI from 'openai';
import { HOST, later } from '../guard/rig.js';
import { eventually } from '../support/eventually.js';
import { caller, dependency, json, REFUSAL, RETRY } from './rig.js';

const begin = (status: number) => (response) => response.writeHead(status).write('first');

describe('protectFetch', () => {
  it('counts and retries a 5xx, cancels its body, and returns the last one', async () => {
    const { url, responses } = await dependency(begin(503), json(502, 'last'));
    const { breaker, types } = await caller();
    const response = await protectFetch(breaker, { ...RETRY, fallback: () => new Response() })(url);

    expect([response.status, response.url, await response.json()]).toEqual([502, `${url}/`, 'last']);
    expect(types).toEqual(['failure', 'retry', 'failure']);
    await eventually(() => responses[0].destroyed);
  });

  it.each([
    ['a PUT', { method: 'put', body: 'text' }, 2],
    ['a POST', { method: 'POST', body: 'text' }, 1],
    ['a POST with a key', { method: 'POST', body: 'text', headers: { 'Idempotency-Key': '1' } }, 2],
    ['a stream', { method: 'PUT', body: new Blob(['text']).stream(), duplex: 'half' }, 1],
  ])('sends %s as often as is safe', async (_, init, times) => {
    const { url, seen } = await dependency(json(500));
    await protectFetch((await caller()).breaker, RETRY)(url, init as RequestInit);

    expect(seen.map(({ body }) => body)).toEqual(Array(times).fill('text'));
  });

  it('hedges a read, and takes a Request', async () => {
    const { url, seen } = await dependency(() => {}, json(200, 'second'));
    const { breaker, clock } = await caller();
    const reply = protectFetch(breaker, { hedge: { after: 50 } })(new Request(url, { headers: { a: 'b' } }));
    await eventually(() => seen.length === 1);
    await clock.advance(50);

    expect([await (await reply).json(), seen[1].headers.a]).toEqual(['second', 'b']);
  });

  it('ends a body that stalls, as one failure, and never a live one', async () => {
    const { url, responses } = await dependency(begin(200));
    const { breaker, clock, types } = await caller();
    const reader = (await protectFetch(breaker)(url)).body!.getReader();
    await reader.read();
    for (let i = 0; i < 3; i++) {
      await clock.advance(900);
      responses[0].write('more');
      await reader.read();
    }
    const stalled = reader.read().catch(({ code }) => code);
    await clock.advance('1s');

    expect([await stalled, types]).toEqual(['CALL_TIMEOUT', ['failure']]);
    await eventually(() => responses[0].destroyed);
  });

  it('frees the slot of a body that nobody reads, which can be read later', async () => {
    const { url } = await dependency(json(200), json(200, 'x'.repeat(1e6)));
    const { breaker, clock } = await caller({ maxConcurrent: 1 });
    const get = protectFetch(breaker);
    await get(url);
    const large = await get(url);
    await eventually(async () => (await clock.advance(100), breaker.stats().inFlight === 0));

    expect([(await large.json()).length, breaker.stats().failures]).toEqual([1e6, 0]);
  });

  it("follows the caller's signal into the body, and counts no failure", async () => {
    const { url } = await dependency(begin(200));
    const { breaker, types } = await caller();
    const controller = new AbortController();
    const response = await protectFetch(breaker)(url, { signal: controller.signal });
    controller.abort();

    await expect(response.text()).rejects.toMatchObject({ name: 'AbortError' });
    expect(types).toEqual(['success']);
  });

  describe("a body that its caller's timeout ends", () => {
    /** Makes 30 calls, which each get headers and a first part. `go` may go on with a body before its caller gives up. */
    async function giveUpOn(
      go: (response, i: number) => unknown,
      answer: (response) => unknown = begin(200),
    ) {
      const { url, responses } = await dependency(answer);
      const { breaker, clock } = await caller({
        timeout: '1min',
        minimumCalls: 10,
        window: '1min',
        openFor: '1h',
      });
      const get = protectFetch(breaker);
      for (let i = 0; i < 30 && breaker.state === 'closed'; i++) {
        const controller = new AbortController();
        const reader = (await get(url, { signal: controller.signal })).body!.getReader();
        await reader.read();
        await clock.advance(1200);
        if (go(responses[i], i)) await reader.read();
        controller.abort(new DOMException('Too slow', 'TimeoutError'));
        await eventually(() => breaker.stats().inFlight === 0);
      }
      return breaker.state;
    }

    it('opens the circuit if all of them stall', async () => {
      expect(await giveUpOn(() => false)).toBe('open');
    });

    it('opens it too if they stall after a part that came late', async () => {
      const late = (response) => (response.flushHeaders(), setTimeout(() => response.write('first'), 20));
      expect(await giveUpOn(() => false, late)).toBe('open');
    });

    it('does not if they are flowing, or some get to their end', async () => {
      expect(await giveUpOn((response) => response.write('more'))).toBe('closed');
      expect(await giveUpOn((response, i) => i % 5 === 0 && response.end())).toBe('closed');
    });

    it.each(['Text/Event-Stream; charset=utf-8', 'application/x-ndjson'])(
      'does not if they are feeds of %s, which may well be quiet',
      async (type) => {
        const feed = (response) => begin(200)(response.setHeader('content-type', type));
        expect(await giveUpOn(() => false, feed)).toBe('closed');
      },
    );

    it('does not while another body is flowing', async () => {
      const { url, responses } = await dependency(begin(200));
      const { breaker, clock } = await caller({ timeout: '1min', window: '1min' });
      const open = async (signal?) => (await protectFetch(breaker)(url, { signal })).body!.getReader();
      const live = await open();
      await live.read();
      for (let i = 0; i < 10; i++) {
        const controller = new AbortController();
        await (await open(controller.signal)).read();
        await clock.advance(1200);
        responses[0].write('more');
        await live.read();
        controller.abort(new DOMException('Too slow', 'TimeoutError'));
        await eventually(() => breaker.stats().inFlight === 1);
      }
      expect(breaker.stats().failures).toBe(0);
    });
  });

  it.each([
    [{ 'content-length': 100 }, 'open'],
    [{}, 'closed'],
  ])('goes by clients who leave a stalled body only if it cannot be a feed: %j', async (headers, state) => {
    const { url, responses } = await dependency((response) =>
      response.writeHead(200, headers).write('first'),
    );
    let [get, begun] = [fetch, 0];
    @Controller()
    class Proxy {
      @Get() async read() {
        const response = await get(url);
        begun++;
        return response.text();
      }
    }
    const app = await caller(
      { timeout: '1min', window: '1min' },
      { propagation: true },
      { controllers: [Proxy] },
    );
    get = protectFetch(app.breaker);
    for (let count = 1; count <= 3; count++) {
      const client = request({ host: HOST, port: app.port })
        .on('error', () => {})
        .end();
      await eventually(() => begun === count);
      await app.clock.advance(1200);
      client.destroy();
      await eventually(() => responses[count - 1].destroyed && app.breaker.stats().inFlight === 0);
    }
    expect(app.breaker.state).toBe(state);
  });

  it('frees the slot of a body that is aborted while nobody reads it', async () => {
    const { url } = await dependency((response) => response.write(Buffer.alloc(1e6)));
    const { breaker, types } = await caller();
    const controller = new AbortController();
    const { body } = await protectFetch(breaker)(url, { signal: controller.signal });
    await sleep(100);
    controller.abort();

    await eventually(() => breaker.stats().inFlight === 0, { timeout: 2000 });
    await expect(new Response(body).text()).rejects.toThrow('aborted');
    expect(types).toEqual(['success']);
  });

  it('gives each host a circuit, and a fallback the request', async () => {
    const [bad, good] = [await dependency(json(500)), await dependency(json(200, 'good'))];
    const { breaker } = await caller();
    const get = protectFetch(breaker, { key: 'host', fallback: (_, { url }) => Response.json(url) });
    for (let i = 0; i < 3; i++) await get(bad.url);

    expect([await (await get(bad.url)).json(), await (await get(good.url)).json()]).toEqual([
      `${bad.url}/`,
      'good',
    ]);
    expect(await breaker.openKeys()).toEqual([new URL(bad.url).host]);
  });

  it('waits for its pace, within its deadline', async () => {
    const { url, seen } = await dependency(json(200));
    const { breaker, clock } = await caller({}, { limits: { slow: { rate: '1/s', maxWait: '5s' } } });
    const get = protectFetch(breaker, {
      pace: 'slow',
      deadline: (request) => request.headers.get('within') ?? false,
    });
    await get(url);
    const replies = [get(url), get(url, { headers: { within: '1.5s' } }).catch(({ code }) => code)];
    await clock.advance(999);
    expect(seen).toHaveLength(1);
    await clock.advance(1);
    await replies[0];
    await clock.advance('1s');

    expect([await replies[1], seen.length]).toEqual([expect.stringMatching(/CALL_TIMEOUT|PACE_EXCEEDED/), 2]);
  });

  it('gives each caller of a merged or stale result a response to read', async () => {
    const { url, seen } = await dependency(json(200, 'good'), json(503));
    const { breaker } = await caller();
    const get = protectFetch(breaker, { merge: true, lastGood: '1min', resultKey: (request) => request.url });
    const responses = [...(await Promise.all([get(url), get(url)])), await get(url)];

    expect(await Promise.all(responses.map((response) => response.json()))).toEqual(['good', 'good', 'good']);
    expect(seen).toHaveLength(2);
  });

  it("throws an internal service's refusal, and takes a third party's for a response", async () => {
    const { url, seen } = await dependency(
      json(429, REFUSAL),
      json(503, { code: 'OTHER' }),
      json(429, REFUSAL),
    );
    const [own, other] = [await caller({ internal: true }), await caller()];

    const error = await protectFetch(own.breaker, RETRY)(url).catch((error) => error);
    expect([error instanceof RateLimitException, error.getResponse(), own.types]).toEqual([
      true,
      REFUSAL,
      ['ignored'],
    ]);
    expect(await (await protectFetch(own.breaker)(url)).json()).toEqual({ code: 'OTHER' });
    expect(await (await protectFetch(other.breaker)(url)).json()).toEqual(REFUSAL);
    expect(seen).toHaveLength(3);
  });

  it("knows an internal service's refusal of a HEAD, which has no body", async () => {
    const { url } = await dependency(json(429, REFUSAL, { 'retry-after': 7 }));
    const { breaker, types } = await caller({ internal: true });
    const refusal = { code: 'RATE_LIMITED', retryAfterMs: 7000 };

    await expect(protectFetch(breaker)(url, { method: 'HEAD' })).rejects.toMatchObject(refusal);
    await expect(protectAxios(axios.create(), breaker).head(url)).rejects.toMatchObject(refusal);
    await expect(breaker.execute(() => axios.head(url))).rejects.toMatchObject(refusal);
    expect(types).toEqual(['ignored', 'ignored', 'ignored']);
  });

  it('counts once as the global fetch, and serves an SDK', async () => {
    const { url } = await dependency(json(200, { data: [{ id: 'small' }] }));
    const { breaker, types } = await caller();
    const original = globalThis.fetch;
    later(() => (globalThis.fetch = original));
    globalThis.fetch = protectFetch(breaker);
    const sdk = new OpenAI({ apiKey: 'none', baseURL: url, fetch: protectFetch(breaker) });

    expect([(await sdk.models.list()).data, types]).toEqual([[{ id: 'small' }], ['success']]);
  });

  it('names what is wrong with its arguments', async () => {
    const { breaker, types } = await caller();

    expect(() => protectFetch('api' as never)).toThrow(/Expected a breaker/);
    expect(() => protectFetch(breaker, { merge: true })).toThrow(/protectFetch.resultKey is missing/);
    expect(() => protectFetch(breaker, { key: 'path' as never })).toThrow(/protectFetch.key is 'path'/);
    expect(() => protectFetch(breaker, { pace: ['none'] })).toThrow(/Unknown limit 'none'/);
    await expect(protectFetch(breaker)('no address')).rejects.toThrow(/Invalid URL/);
    expect(types).toEqual([]);
  });
});
