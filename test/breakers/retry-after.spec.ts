import { afterAll, beforeAll, describe, expect, it } from '@jest/globals';
import { Client, credentials, Metadata, Server, ServerCredentials, status } from '@grpc/grpc-js';
import { ServiceUnavailableException } from '@nestjs/common';
import { RpcException } from '@nestjs/microservices';
import { once } from 'node:events';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { promisify } from 'node:util';
import axios from 'axios';
import OpenAI from 'openai';
import { RateLimitException } from 'nestjs-limit';
import { retryAfterMs } from '../../libs/limit/src/breakers/retry/retry-after.js';

const HOST = '127.0.0.1';
const NOW = Date.parse('2030-01-06T08:00:00Z');

/** The headers, or the trailers, of the servers' next refusal. */
let sent: Record<string, string | string[]> = {};
const caught = (call: Promise<unknown>) => call.catch((error) => error);

describe('the delay in a real HTTP failure', () => {
  const server = createServer((_, response) => response.writeHead(429, sent).end());
  const url = () => `http://${HOST}:${(server.address() as AddressInfo).port}`;
  beforeAll(() => once(server.listen(0, HOST), 'listening'));
  afterAll(() => server.close().closeAllConnections());

  const fromAxios = () => caught(axios.get(url(), { proxy: false }));
  const fromOpenAi = () =>
    caught(new OpenAI({ baseURL: url(), apiKey: 'none', maxRetries: 0 }).models.list());

  describe.each<[string, () => Promise<unknown>]>([
    ['an error of axios', fromAxios],
    ['a response of axios', () => axios.get(url(), { proxy: false, validateStatus: null })],
    ['a response of fetch', () => fetch(url())],
    [
      'an error with a response of fetch',
      async () => Object.assign(new Error(), { response: await fetch(url()) }),
    ],
    ['an error of the OpenAI SDK', fromOpenAi],
    [
      'the cause of an HttpException',
      async () => new ServiceUnavailableException('', { cause: await fromOpenAi() }),
    ],
    ['what an RpcException wraps', async () => new RpcException(await fromAxios())],
  ])('is read from %s', (_, fail) => {
    it.each<[typeof sent, number]>([
      [{}, 0],
      [{ 'Retry-After': '8' }, 8000],
      [{ 'Retry-After': ['8', '8'] }, 8000],
      [{ 'Retry-After': 'Sun, 06 Jan 2030 08:00:30 GMT' }, 30_000],
      [{ 'retry-after-ms': '250.5' }, 250.5],
      [{ 'retry-after-ms': '250', 'Retry-After': '1' }, 250],
      [{ 'retry-after-ms': 'soon', 'Retry-After': '1' }, 1000],
    ])('%j as %d ms', async (headers, delayMs) => {
      sent = headers;
      expect(retryAfterMs(await fail(), NOW)).toBe(delayMs);
    });
  });
});

describe('the delay in a real gRPC error', () => {
  const PATH = '/test.Service/Call';
  const same = (bytes: Buffer) => bytes;
  const server = new Server();
  let client: Client;

  beforeAll(async () => {
    const refuse = (_, answer) => {
      const metadata = new Metadata();
      for (const [name, value] of Object.entries(sent)) metadata.set(name, value as string);
      answer({ code: status.RESOURCE_EXHAUSTED, metadata });
    };
    server.register(PATH, refuse, same, same, 'unary');
    const port = await promisify(server.bindAsync.bind(server))(
      `${HOST}:0`,
      ServerCredentials.createInsecure(),
    );
    client = new Client(`${HOST}:${port}`, credentials.createInsecure(), { 'grpc.enable_http_proxy': 0 });
  });

  afterAll(() => {
    client.close();
    server.forceShutdown();
  });

  it.each<[typeof sent, number]>([
    [{}, 0],
    [{ 'grpc-retry-pushback-ms': '1500' }, 1500],
    [{ 'grpc-retry-pushback-ms': '0', 'retry-after': '2' }, 0],
    [{ 'grpc-retry-pushback-ms': '-1' }, Infinity],
    [{ 'grpc-retry-pushback-ms': 'never' }, Infinity],
    [{ 'retry-after': '2' }, 2000],
  ])('with the trailers %j is %d ms', async (trailers, delayMs) => {
    sent = trailers;
    const error = await new Promise((resolve) =>
      client.makeUnaryRequest(PATH, same, same, Buffer.of(), resolve),
    );
    expect(error).toMatchObject({ code: status.RESOURCE_EXHAUSTED });
    expect(retryAfterMs(error, NOW)).toBe(delayMs);
  });
});

describe('the delay in a failure', () => {
  it.each([
    [' 1.5 ', 1500],
    ['Sunday, 06-Jan-30 08:00:30 GMT', 30_000],
    ['Sun Jan  6 08:00:30 2030', 30_000],
    ['2030-01-06T09:00:30+01:00', 30_000],
    ['Sun, 06 Jan 2030 07:00:00 GMT', 0],
    ['-5', 0],
    ['', 0],
    ['wait 3000', 0],
    ['Sunny all day', 0],
    ['1e999', Number.MAX_SAFE_INTEGER],
  ])('with a Retry-After of %j is %d ms', (value, delayMs) => {
    expect(retryAfterMs({ headers: { 'RETRY-AFTER': value } }, NOW)).toBe(delayMs);
  });

  const circle = new Error();
  circle.cause = circle;
  const unreadable = Object.defineProperty({}, 'headers', { get: () => JSON.parse('') });

  it.each<[string, number, unknown]>([
    ['a field in seconds', 2000, { retryAfter: 2 }],
    ['a field in milliseconds', 250, { retryAfterMs: '250', retryAfter: 1 }],
    ['a field that is no delay, beside a header', 1000, { retryAfter: true, headers: { 'retry-after': 1 } }],
    ['a refusal that can never pass', Infinity, new RateLimitException('plan', Infinity)],
    ['a delay around another', 5, { retryAfterMs: 5, cause: { retryAfterMs: 9 } }],
    ['nothing', 0, undefined],
    ['text', 0, 'Busy'],
    ['a circle of causes', 0, circle],
    ['a getter that throws', 0, unreadable],
  ])('that is %s is %d ms', (_, delayMs, failure) => {
    expect(retryAfterMs(failure, NOW)).toBe(delayMs);
  });
});
