import { describe, expect, it } from '@jest/globals';
import { Controller, Get, Query, UseGuards } from '@nestjs/common';
import axios from 'axios';
import { defer, firstValueFrom } from 'rxjs';
import { CircuitBreakers, type Breaker, RateLimit, Throttle } from 'nestjs-limit';
import { protectAxios, protectFetch } from 'nestjs-limit/clients';
import { Probe, TIMED_OUT } from '../context/rig.js';
import { HOST, later, serve } from '../guard/rig.js';
import { eventually } from '../support/eventually.js';
import { caller, dependency, json, REFUSAL, RETRY } from './rig.js';

const CLIENTS = {
  fetch(breaker: Breaker) {
    const get = protectFetch(breaker, RETRY);
    return async (url: string) => (await get(url)).text();
  },
  axios(breaker: Breaker) {
    const client = protectAxios(axios.create(), breaker, RETRY);
    return async (url: string) => (await client.get(url)).data;
  },
};

@Controller()
class Inner {
  constructor(private readonly probe: Probe) {}

  @Get('see') see() {
    return this.probe.see();
  }
  @Get('hold') hold() {
    return this.probe.hold();
  }
  @Get('hang') hang() {
    return this.probe.breakers.get('default').execute(() => this.probe.hold());
  }
  @Get('limited') @UseGuards(Throttle) @RateLimit({ rate: '1/min' }) limited() {
    return 'served';
  }
}

describe.each(Object.entries(CLIENTS))('a chain of two services over %s', (_, clientOf) => {
  @Controller()
  class Outer {
    private readonly get: (url: string) => Promise<string>;

    constructor(breakers: CircuitBreakers) {
      this.get = clientOf(breakers.get('api'));
    }

    @Get() async call(@Query('url') urls: string | string[]) {
      const answers: string[] = [];
      for (const url of [urls].flat()) answers.push(await this.get(url));
      return answers.join();
    }
  }

  const propagation = { deadline: '2s', trust: ['loopback'] };
  const path = (...urls: string[]) => `/?${urls.map((url) => `url=${url}`).join('&')}`;

  async function start(breaker: object = { internal: true }, options: object = { propagation }) {
    const inner = await serve(
      { propagation: { ...propagation, deadline: '9s' }, breakers: { default: {} } },
      { controllers: [Inner], providers: [Probe] },
    );
    const outer = await caller({ timeout: '5s', ...breaker }, options, { controllers: [Outer] });
    // After an abort, fetch opens a connection that it never uses, which would hold up the close for seconds.
    later(() =>
      inner.app
        .getHttpServer()
        .on('connection', (socket) => socket.destroy())
        .closeAllConnections(),
    );
    const ask = (route: string, headers = {}, signal?: AbortSignal) =>
      outer.get(path(`http://${HOST}:${inner.port}/${route}`), headers, signal);
    return { inner, outer, ask, probe: inner.app.get(Probe) };
  }

  it('hands on the time left and the priority, to an internal service alone', async () => {
    const critical = { 'x-request-priority': 'critical' };

    expect((await (await start()).ask('see', critical)).body).toBe('critical 2000');
    expect((await (await start({ internal: true, timeout: 700 })).ask('see')).body).toBe('normal 700');
    expect((await (await start({})).ask('see', critical)).body).toBe('normal 9000');
  });

  it('marks later calls, and keeps the context from a third party that it is redirected to', async () => {
    const third = await dependency(json(200));
    const own = await dependency(
      json(200),
      json(307, {}, { location: '/moved' }),
      json(302, {}, { location: third.url }),
    );
    await (await start()).outer.get(path(own.url, own.url));

    const context = ({ headers }) =>
      Object.keys(headers).filter((name) => name.startsWith('x-request-')).length;
    expect([...own.seen, ...third.seen].map(context)).toEqual([2, 3, 3, 0]);
  });

  it.each([{ propagation }, {}])(
    'passes a refusal on, and keeps the circuit closed, with %j',
    async (options) => {
      const { ask, outer } = await start({ internal: true }, options);
      await ask('limited');
      for (let i = 0; i < 4; i++) {
        expect(await ask('limited')).toMatchObject({
          status: 429,
          headers: { 'retry-after': '60' },
          body: { code: 'RATE_LIMITED', retryAfter: 60 },
        });
      }

      expect([outer.types, outer.errors]).toEqual([['success', ...Array(4).fill('ignored')], []]);
    },
  );

  it('counts an inner timeout as a failure', async () => {
    const { url } = await dependency(json(504, TIMED_OUT));
    const { outer } = await start();

    expect(await outer.get(path(url))).toMatchObject({ status: 504, body: TIMED_OUT });
    expect(outer.breaker.stats().failures).toBe(2);
  });

  it('cancels the inner work when the outer client leaves', async () => {
    const { ask, probe, outer } = await start();
    const client = new AbortController();
    ask('hold', {}, client.signal).catch(() => {});
    await probe.isHolding();
    client.abort();

    await eventually(() => probe.signals[0].aborted);
    expect([outer.types, outer.errors]).toEqual([['ignored'], []]);
  });

  it.each([
    ["a stranger's", { deadline: '2s' }, 0],
    ["a trusted caller's", propagation, 1],
  ])('lets the inner service know %s deadline for what it is', async (_, outerPropagation, failures) => {
    const { ask, probe, inner, outer } = await start({ internal: true }, { propagation: outerPropagation });
    const reply = ask('hang', { 'x-request-timeout-ms': '20' });
    await probe.isHolding();
    await inner.clock.advance(20);
    await outer.clock.advance(20);

    expect([(await reply).status, probe.breakers.get('default').stats().failures]).toEqual([504, failures]);
  });

  it("lets no stranger's short deadline open the circuit", async () => {
    const { ask, probe, outer } = await start({ internal: true }, { propagation: true });
    for (let i = 1; i <= 4; i++) {
      const reply = ask('hold', { 'x-request-timeout-ms': '20' });
      await probe.isHolding(i);
      await outer.clock.advance(20);
      expect((await reply).status).toBe(504);
    }

    expect(outer.breaker.stats()).toMatchObject({ state: 'closed', failures: 0 });
  });
});

it.each<[string, (url: string) => Promise<unknown>]>([
  ['fetch', (url) => fetch(url)],
  ['axios', (url) => axios.get(url)],
])("knows an internal service's refusal that came by a bare %s", async (_, get) => {
  const { url } = await dependency(json(429, REFUSAL));
  const { breaker, types } = await caller({ internal: true });

  await expect(breaker.execute(() => get(url), RETRY)).rejects.toMatchObject({
    code: 'RATE_LIMITED',
    retryAfterMs: 7000,
  });
  expect(types).toEqual(['ignored']);
});

it('detaches an Observable, which does its work only once it is subscribed to', async () => {
  @Controller()
  class Undoing {
    constructor(private readonly probe: Probe) {}

    @Get() undo() {
      return firstValueFrom(this.probe.request.detach(() => defer(async () => this.probe.see())));
    }
  }
  const { get } = await serve(
    { propagation: { deadline: '2s' } },
    { controllers: [Undoing], providers: [Probe] },
  );

  expect((await get()).body).toBe('normal Infinity');
});

it('sends a Request again whose body is no stream, after a failure or a redirect', async () => {
  const { url, seen } = await dependency(
    json(503),
    json(307, {}, { location: '/moved' }),
    json(200),
    json(503),
  );
  const send = protectFetch((await caller()).breaker, RETRY);
  const stream = { body: new Blob(['once']).stream(), duplex: 'half' } as RequestInit;

  expect((await send(new Request(url, { method: 'PUT', body: 'text' }))).status).toBe(200);
  expect((await send(new Request(url, { method: 'PUT', ...stream }))).status).toBe(503);
  expect(seen.map(({ body }) => body)).toEqual(['text', 'text', 'text', 'once']);
});

it("gives each merged caller of axios its own failure, by that caller's rule", async () => {
  const { url, seen } = await dependency(json(500, { why: { code: 7 } }));
  const { breaker } = await caller();
  const options = { merge: true, resultKey: () => 'all' };
  const lenient = protectAxios(axios.create({ validateStatus: () => true }), breaker, {
    ...options,
    fallback: () => ({ data: 'spare' }),
  });
  lenient.interceptors.response.use((response) => Object.assign(response, { data: response.data.why }));
  const strict = protectAxios(axios.create(), breaker, options);
  const fail = (id: number) => strict.get(url, { params: { id } }).catch((error) => error);

  const replies = await Promise.all([lenient.get(url), lenient.get(url)]);
  const errors = await Promise.all([fail(1), fail(2)]);
  expect(replies.map(({ data }) => data)).toEqual([{ code: 7 }, { code: 7 }]);
  expect(errors.map((error) => error instanceof axios.AxiosError && error.config!.params.id)).toEqual([1, 2]);
  expect(seen).toHaveLength(2);
});
