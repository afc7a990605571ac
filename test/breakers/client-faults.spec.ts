import { describe, expect, it } from '@jest/globals';
import {
  Catch,
  Controller,
  Get,
  Post,
  Req,
  Res,
  StreamableFile,
  UseFilters,
  UseInterceptors,
} from '@nestjs/common';
import { FileInterceptor } from '@nestjs/platform-express';
import assert from 'node:assert';
import { once } from 'node:events';
import { readFile } from 'node:fs/promises';
import { createServer, type IncomingMessage, request, type ServerResponse } from 'node:http';
import { PassThrough, Writable } from 'node:stream';
import { text } from 'node:stream/consumers';
import { pipeline } from 'node:stream/promises';
import { setTimeout } from 'node:timers/promises';
import { gunzipSync } from 'node:zlib';
import { z } from 'zod';
import { CircuitBreaker, CircuitBreakerInterceptor } from 'nestjs-limit';
import { eventually } from '../support/eventually.js';
import { DOWN, serverOf } from './app.js';

type Script = (request: IncomingMessage, response: ServerResponse) => unknown;

class OrderError extends Error {}

@Catch(OrderError)
class OrderFilter {
  catch({ message }: OrderError, host) {
    host.switchToHttp().getResponse().status(Number(message)).send();
  }
}

async function rigOf(platform: string, api = {}, options = {}) {
  const state = { script: (() => {}) as Script, runs: 0 };
  const run = async (request, response) => {
    state.runs++;
    return state.script(request.raw ?? request, response?.raw ?? response);
  };
  @Controller()
  @UseFilters(OrderFilter)
  @UseInterceptors(CircuitBreakerInterceptor.for('api'))
  class Files {
    @Post('intercepted')
    intercepted(@Req() request, @Res({ passthrough: true }) response) {
      return run(request, response);
    }

    @Get('report')
    async report() {
      return run({}, undefined);
    }

    @Post('decorated')
    @CircuitBreaker('api')
    async decorated(@Req() request) {
      return run(request, undefined);
    }

    @Post('multer')
    @UseInterceptors(FileInterceptor('file'))
    multer() {}

    @Get('spare')
    @CircuitBreaker('api', { fallback: () => 'spare' })
    async spare() {
      return run({}, undefined);
    }
  }
  // Multer's interceptor is made for Express, and is never reached on Fastify.
  const rig = await serverOf(
    platform,
    { controllers: [Files] },
    { ...options, breakers: { api } },
    (adapter) => adapter.addContentTypeParser?.('*', (_request, _body, done) => done(null)),
  );
  const url = await rig.server.getUrl();
  const inFlight = () => rig.breakers.get('api').stats().inFlight;

  /** Sends half of a body, and gives the request once its handler is at work. */
  async function upload(path: string, script: Script = () => {}) {
    state.script = script;
    const headers = { 'content-length': 1000, 'content-type': 'multipart/form-data; boundary=b' };
    const client = request(url + path, { method: 'POST', headers, agent: false }).on('error', () => {});
    client.write('--b\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\nhalf');
    await eventually(() => expect(inFlight() + rig.types.length).toBeGreaterThan(0));
    return client;
  }

  const post = (script: Script, init?: RequestInit, path = '/intercepted') => {
    state.script = script;
    return rig.get(path, { method: 'POST', ...init });
  };
  const verdict = async () => (
    await eventually(() => expect(rig.types).not.toEqual([])),
    rig.types.splice(0)
  );
  return { ...rig, state, upload, post, verdict, inFlight };
}

describe.each(['Express', 'Fastify'])('what a client does, on %s', (platform) => {
  it.each(['/intercepted', '/decorated', ...(platform === 'Express' ? ['/multer'] : [])])(
    'is not counted when it hangs up in an upload to %s',
    async (path) => {
      const { upload, verdict } = await rigOf(platform, { isFailure: () => true });
      (await upload(path, (request) => text(request))).destroy();
      expect(await verdict()).toEqual(['ignored']);
    },
  );

  it.each([
    ['timeout', { timeout: '1s' }, {}],
    ["request's deadline", {}, { propagation: { deadline: '1s' } }],
  ])('is not counted when it dawdles past the %s', async (_, api, options) => {
    const { upload, verdict, clock } = await rigOf(platform, api, options);
    let read;
    const hasRead = new Promise((resolve) => (read = resolve));
    await upload('/intercepted', (request) => once(request.on('data', read), 'end'));
    await hasRead;
    await clock.advance('1s');
    expect(await verdict()).toEqual(['ignored']);
  });

  it('is not counted once a filter has answered its error with a 4xx', async () => {
    const { post, types } = await rigOf(platform, { minimumCalls: 20 });
    for (const status of [404, 409, 404, 500, 500])
      await post(() => Promise.reject(new OrderError(`${status}`)));
    expect(types).toEqual(['failure', 'ignored', 'ignored', 'ignored', 'failure']);
  });

  it('does not hide a store that fails in an upload', async () => {
    const { upload, verdict } = await rigOf(platform);
    const reset = Object.assign(new Error('socket hang up'), { code: 'ECONNRESET' });
    await upload('/intercepted', (request) =>
      pipeline(request, new Writable({ write: (_, __, done) => done(reset) })),
    );
    expect(await verdict()).toEqual(['failure']);
  });

  it.each<[string, (signal: AbortSignal) => Promise<unknown>]>([
    ['ignored', (signal) => setTimeout(60_000, 0, { signal })],
    ['failure', (signal) => once(signal, 'abort').then(() => Promise.reject(DOWN))],
  ])('is %s when it leaves, by whether that is why the work failed', async (type, work) => {
    const { post, verdict, state } = await rigOf(platform);
    const client = new AbortController();
    const script: Script = (_, response) => {
      const controller = new AbortController();
      response.on('close', () => controller.abort());
      return work(controller.signal);
    };
    post(script, { signal: client.signal }).catch(() => {});
    await eventually(() => expect(state.runs).toBe(1));
    client.abort();
    expect(await verdict()).toEqual([type]);
  });

  const ENDS: [string, (body: PassThrough, client: AbortController) => unknown][] = [
    ['sent', (body) => body.end()],
    ['left', (_, client) => client.abort()],
    ['broken', (body) => body.destroy(DOWN)],
  ];

  it.each(
    ['/intercepted', '/decorated'].flatMap((path) => ENDS.map(([how, end]) => [path, how, end] as const)),
  )('holds a slot of %s until a StreamableFile has been %s', async (path, _, end) => {
    const { post, verdict, types, inFlight } = await rigOf(platform, { maxConcurrent: 1 });
    const [body, client] = [new PassThrough(), new AbortController()];
    body.write('half');
    await post(() => new StreamableFile(body).setErrorLogger(() => {}), { signal: client.signal }, path);
    expect([(await post(() => {})).status, types.splice(0)]).toEqual([503, ['rejected']]);
    end(body, client);
    expect([await verdict(), inFlight()]).toEqual([['success'], 0]);
  });
});

it("keeps an async handler's slot when its request is cancelled", async () => {
  const { get, state, verdict, inFlight } = await rigOf(
    'Express',
    { maxConcurrent: 1 },
    { propagation: true },
  );
  const client = new AbortController();
  let finish;
  state.script = () => new Promise((resolve) => (finish = resolve));
  get('/report', { signal: client.signal }).catch(() => {});
  await eventually(() => expect(state.runs).toBe(1));
  client.abort();
  expect([await verdict(), (await get('/report')).status]).toEqual([['ignored'], 503]);
  finish();
  await eventually(() => expect(inFlight()).toBe(0));
});

describe("a fault in a handler's own code", () => {
  it('is not counted, though a fallback answers it', async () => {
    const { post, get, types } = await rigOf('Express');
    const faults = [
      () => JSON.parse('null').name,
      () => JSON.parse('{'),
      () => new Date('soon').toISOString(),
      () => new URL('nowhere'),
      () => decodeURIComponent('%'),
      () => atob('*'),
      () => BigInt('1.5'),
      () => Buffer.from(1 as never),
      () => gunzipSync('plain'),
      () => assert.ok(false),
      () => z.string().parse(1),
      () => readFile('no-such-file'),
      () => (undefined as any)(),
    ];
    for (const fault of faults) expect((await post(fault)).status).toBe(500);
    expect(await (await get('/spare')).text()).toBe('spare');
    expect(types).toEqual([...faults.map(() => 'ignored'), 'ignored', 'fallback']);
  });

  it("is told from a dependency's error of the same class", async () => {
    const { post, types } = await rigOf('Express', { minimumCalls: 99 });
    const dependency = createServer(({ url }, response) => {
      if (url === '/html') response.end('<html>');
      else response.write('half', () => response.destroy());
    }).listen(0, '127.0.0.1');
    await once(dependency, 'listening');
    const url = `http://127.0.0.1:${(dependency.address() as any).port}`;
    await post(async () => (await fetch(`${url}/html`)).json());
    await post(async () => (await fetch(`${url}/cut`)).text());
    dependency.close().closeAllConnections();
    await post(() => fetch(url));
    await post(() => Promise.reject(Object.assign(new TypeError('No route'), { code: 'EHOSTUNREACH' })));
    await post(() => Promise.reject(Object.assign(new RangeError('Bad gateway'), { status: 502 })));
    expect(types).toEqual(Array(5).fill('failure'));
  });
});
