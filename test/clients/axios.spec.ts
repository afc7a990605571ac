import { describe, expect, it } from '@jest/globals';
import { HttpModule, HttpService } from '@nestjs/axios';
import axios, { isAxiosError } from 'axios';
import { Readable } from 'node:stream';
import { text } from 'node:stream/consumers';
import { protectAxios } from 'nestjs-limit/clients';
import { firstValueFrom } from 'rxjs';
import { eventually } from '../support/eventually.js';
import { caller, dependency, json, REFUSAL, RETRY } from './rig.js';

const errorOf = (reply: Promise<unknown>): Promise<any> => reply.catch((error) => error);

describe('protectAxios', () => {
  it("knows an internal service's refusal under responseType: 'stream', and leaves other bodies to be read", async () => {
    const answer = (status: number, body: object) => (response) =>
      Object.assign(response, { statusCode: status }).end(JSON.stringify(body));
    const { url } = await dependency(answer(429, REFUSAL), answer(503, { cause: 'disk' }));
    const { breaker, types } = await caller({ internal: true });
    const http = protectAxios(axios.create({ baseURL: url, responseType: 'stream' }), breaker);

    expect(await errorOf(http.get('/'))).toMatchObject({ code: 'RATE_LIMITED', retryAfterMs: 7000 });
    expect(await text((await errorOf(http.get('/'))).response.data)).toBe('{"cause":"disk"}');
    expect(types).toEqual(['ignored', 'failure']);
  });

  it.each<object>([{ validateStatus: (status) => status < 400 }, {}, { adapter: 'fetch' }])(
    'keeps the last good bytes through a 304, and through a caller who changes its own: %j',
    async (config) => {
      const { url } = await dependency(json(200, 'good'), json(304), json(500));
      const instance = axios.create({ baseURL: url, responseType: 'arraybuffer', ...config });
      const http = protectAxios(instance, (await caller()).breaker, {
        lastGood: '1h',
        resultKey: () => 'all',
      });
      const { data: own } = await http.get('/');
      (Buffer.isBuffer(own) ? own : new Uint8Array(own)).fill(0);
      await errorOf(http.get('/'));

      const { status, data } = await http.get('/');
      expect([status, String(Buffer.from(data))]).toEqual([200, '"good"']);
    },
  );

  it('merges no calls that ask for a stream, as even an error has one', async () => {
    const { url } = await dependency(json(404, 'none'));
    const instance = axios.create({ baseURL: url, responseType: 'stream', validateStatus: null });
    const http = protectAxios(instance, (await caller()).breaker, { merge: true, resultKey: () => 'all' });
    const [first, second] = await Promise.all([http.get('/'), http.get('/')]);

    expect([await text(first.data), await text(second.data)]).toEqual(['"none"', '"none"']);
  });

  it("retries inside the instance's interceptors, and leaves its errors as they are", async () => {
    const { url, seen } = await dependency(json(500, { cause: 'disk' }));
    const { breaker, types, app } = await caller(
      {},
      {},
      { imports: [HttpModule.register({ baseURL: url })] },
    );
    const http = app.get(HttpService);
    const passes: string[] = [];
    http.axiosRef.interceptors.request.use((config) => (passes.push('request'), config));
    protectAxios(http.axiosRef, breaker, RETRY);
    http.axiosRef.interceptors.response.use(null, (error) => (passes.push('error'), Promise.reject(error)));

    const error = await errorOf(firstValueFrom(http.put('/a', { b: 1 }, { params: { c: 2 } })));
    expect([isAxiosError(error), error.response.data, error.config.url]).toEqual([
      true,
      { cause: 'disk' },
      '/a',
    ]);
    expect([passes, types]).toEqual([
      ['request', 'error'],
      ['failure', 'retry', 'failure'],
    ]);
    expect(seen).toMatchObject(Array(2).fill({ url: '/a?c=2', body: '{"b":1}' }));
  });

  it.each([
    ['a POST', { method: 'post', data: 'text' }, 1],
    ['a POST with a key', { method: 'post', data: 'text', headers: { 'Idempotency-Key': '1' } }, 2],
    ['a stream', { method: 'put', data: Readable.from(['text']) }, 1],
  ])('sends %s as often as is safe', async (_, config, times) => {
    const { url, seen } = await dependency(json(500));
    await errorOf(protectAxios(axios.create(), (await caller()).breaker, RETRY)(url, config));

    expect(seen.map(({ body }) => body)).toEqual(Array(times).fill('text'));
  });

  it('counts once when it is protected twice, or when an interceptor sends a request again', async () => {
    const { url } = await dependency(json(401), json(200, '"quoted"'));
    const { breaker, types } = await caller();
    const client = protectAxios(protectAxios(axios.create(), breaker), breaker);
    client.interceptors.response.use(null, ({ config }) => client(config));

    expect([(await client.get(url)).data, types]).toEqual(['"quoted"', ['ignored', 'success']]);
  });

  it('judges a status that the caller accepts, and still returns it', async () => {
    const { url } = await dependency(json(503, 'down'));
    const { breaker, types } = await caller();
    const client = protectAxios(axios.create({ validateStatus: null }), breaker, { fallback: () => 'spare' });

    expect([await client.get(url), types]).toMatchObject([{ status: 503, data: 'down' }, ['failure']]);
  });

  it('throws a refusal untouched, or gives the fallback', async () => {
    const { url } = await dependency(json(429, REFUSAL));
    const { breaker } = await caller({ internal: true });
    const spared = protectAxios(axios.create(), breaker, { fallback: (_, { url }) => ({ data: url }) });

    for (const responseType of ['json', 'arraybuffer'] as const) {
      const error = await errorOf(protectAxios(axios.create(), breaker).get(url, { responseType }));
      expect(error.getResponse()).toStrictEqual(REFUSAL);
    }
    expect(await spared.get(url)).toMatchObject({ status: 200, data: url });
  });

  it('aborts at the timeout, and is cancelled as axios is', async () => {
    const { url, responses } = await dependency(() => {});
    const { breaker, clock, types } = await caller();
    const client = protectAxios(axios.create(), breaker, { key: 'host' });
    const controller = new AbortController();
    const errors = [errorOf(client.get(url, { signal: controller.signal })), errorOf(client.get(url))];
    await eventually(() => responses.length === 2);
    controller.abort();
    await clock.advance('1s');

    expect((await Promise.all(errors)).map(({ code }) => code)).toEqual(['ERR_CANCELED', 'CALL_TIMEOUT']);
    expect(types).toEqual(['ignored', 'timeout']);
    await eventually(() => responses.every(({ destroyed }) => destroyed));
  });

  it('takes a cancelled token for no failure', async () => {
    const { url, responses } = await dependency(() => {});
    const { breaker, types } = await caller();
    const { token, cancel } = axios.CancelToken.source();
    const error = errorOf(protectAxios(axios.create(), breaker, RETRY).get(url, { cancelToken: token }));
    await eventually(() => responses.length === 1);
    cancel();

    expect([axios.isCancel(await error), types]).toEqual([true, ['ignored']]);
    await eventually(() => responses[0].destroyed);
  });

  it("goes on with a merged call when HttpService's first subscriber leaves", async () => {
    const { url, responses } = await dependency(() => {});
    const { breaker, types } = await caller();
    const options = { merge: true, resultKey: () => 'all' };
    const http = new HttpService(protectAxios(axios.create(), breaker, options));
    const first = http.get(url).subscribe();
    const second = firstValueFrom(http.get(url));
    await eventually(() => responses.length === 1);
    first.unsubscribe();
    responses[0].end('whole');

    expect([(await second).data, types]).toEqual(['whole', ['merged', 'success']]);
  });

  it('gives each caller of a merged or stale result its own data', async () => {
    const { url, seen } = await dependency(json(200, [1]), json(503));
    const { breaker } = await caller();
    const client = protectAxios(axios.create(), breaker, {
      merge: true,
      lastGood: '1min',
      resultKey: ({ url }) => url,
    });
    client.interceptors.response.use((response) => (response.data.push(2), response));
    const replies = [...(await Promise.all([client.get(url), client.get(url)])), await client.get(url)];

    expect([replies.map(({ data }) => data), seen.length]).toEqual([Array(3).fill([1, 2]), 2]);
  });

  it('warns when one instance is given two breakers', async () => {
    const { breakers, warnings } = await caller({}, { breakers: { api: {}, other: {} } });
    protectAxios(protectAxios(axios.create(), breakers.get('api')), breakers.get('other'));

    expect(warnings).toEqual([expect.stringContaining("'other' takes the place of 'api'")]);
  });
});
