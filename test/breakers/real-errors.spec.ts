import { afterAll, beforeAll, describe, expect, it } from '@jest/globals';
import { HttpService } from '@nestjs/axios';
import { Controller } from '@nestjs/common';
import { ClientProxyFactory, MessagePattern, RpcException, Transport } from '@nestjs/microservices';
import { Test } from '@nestjs/testing';
import { once } from 'node:events';
import { createServer, type IncomingMessage } from 'node:http';
import { type AddressInfo, createServer as createTcpServer } from 'node:net';
import axios from 'axios';
import { catchError, firstValueFrom, type Observable, throwError } from 'rxjs';
import { CallSignal, CircuitBreaker, LimitEvents, LimitModule } from 'nestjs-limit';
import { ManualClock } from 'nestjs-limit/testing';
import { freePort } from '../../harness/free-port.js';

const HOST = '127.0.0.1';
const http = new HttpService(axios.create({ proxy: false }));

/** Answers `/404` with that status, resets `/reset`, never answers `/hang`, and never ends the body of `/stall`. */
const server = createServer(({ url, socket }, response) => {
  if (url === '/reset') socket.resetAndDestroy();
  else if (url === '/stall') response.writeHead(503).write('Part of a body');
  else if (url !== '/hang') response.writeHead(Number(url!.slice(1)), { 'Retry-After': 7 }).end('The body');
});
const urlOf = (path) => `http://${HOST}:${(server.address() as AddressInfo).port}/${path}`;

/** Resolves once the server has the next request, with a promise of the end of its connection. */
async function nextRequest() {
  const [{ socket }] = (await once(server, 'request')) as IncomingMessage[];
  return { closed: new Promise((resolve) => socket.once('close', resolve)) };
}

@Controller()
class Remote {
  @MessagePattern('refuse')
  refuse(payload) {
    throw new RpcException(payload);
  }

  @MessagePattern('crash')
  crash() {
    throw new Error('A bug');
  }

  @MessagePattern('hang')
  hang() {
    return new Promise(() => {});
  }
}

const isFailureResult = ({ status }: Response) => status >= 500;

class Client {
  @CircuitBreaker()
  async fetch(path, @CallSignal() signal?: AbortSignal) {
    const response = await fetch(urlOf(path), { signal });
    if (!response.ok) throw Object.assign(new Error(await response.text()), { response });
  }

  @CircuitBreaker({ isFailureResult, retry: { attempts: 2, delay: 0 } })
  async fetchResponse(paths: string[], @CallSignal() signal?: AbortSignal) {
    return fetch(urlOf(paths.shift()), { signal });
  }

  @CircuitBreaker({ returns: 'observable' })
  axios(path): Observable<unknown> {
    return http.get(urlOf(path));
  }

  @CircuitBreaker({ returns: 'observable', retry: { maxDelay: '5s', delay: 0 } })
  axiosWithRetry(path): Observable<unknown> {
    return http.get(urlOf(path));
  }

  @CircuitBreaker({ returns: 'observable' })
  send(proxy, pattern, payload = {}): Observable<unknown> {
    return proxy.send(pattern, payload);
  }

  @CircuitBreaker({ returns: 'observable' })
  forward(call: Observable<unknown>): Observable<unknown> {
    return call.pipe(catchError((error) => throwError(() => new RpcException(error))));
  }
}

const clock = new ManualClock();
const proxyTo = (port) =>
  ClientProxyFactory.create({ transport: Transport.TCP, options: { host: HOST, port } });
let app, client: Client, proxy;
let types: string[] = [];

/** The events of one call, which must reject. */
async function typesOf(call: () => any) {
  types = [];
  const result = call();
  await expect(result.subscribe ? firstValueFrom(result) : result).rejects.toBeDefined();
  return types;
}

beforeAll(async () => {
  await once(server.listen(0, HOST), 'listening');
  const port = await freePort();
  const module = await Test.createTestingModule({
    imports: [LimitModule.forRoot({ clock, breakers: { default: { minimumCalls: 1000 } } })],
    controllers: [Remote],
    providers: [Client],
  }).compile();
  app = module.createNestMicroservice({
    transport: Transport.TCP,
    options: { host: HOST, port },
    logger: false,
  });
  await app.listen();
  client = app.get(Client);
  app.get(LimitEvents).calls$.subscribe(({ type }) => types.push(type));
  proxy = proxyTo(port);
});

afterAll(async () => {
  await proxy.close();
  await app.close();
  server.close().closeAllConnections();
});

describe.each(['fetch', 'axios'])('a real error from %s', (method) => {
  it.each([
    ['404', 'ignored'],
    ['429', 'failure'],
    ['500', 'failure'],
    ['reset', 'failure'],
  ])('for /%s counts as: %s', async (path, type) => {
    expect(await typesOf(() => client[method](path))).toEqual([type]);
  });

  it('for a hang is a timeout, and the server sees the socket close', async () => {
    const result = typesOf(() => client[method]('hang'));
    const { closed } = await nextRequest();
    await clock.advance('30s');
    expect(await result).toEqual(['timeout']);
    await closed;
  });
});

describe('a real request', () => {
  it('ends when its subscriber leaves', async () => {
    const subscription = client.axios('hang').subscribe();
    const { closed } = await nextRequest();
    types = [];
    subscription.unsubscribe();
    await closed;
    expect(types).toEqual(['ignored']);
  });

  it('ends when its caller aborts', async () => {
    const controller = new AbortController();
    const result = typesOf(() => client.fetch('hang', controller.signal));
    const { closed } = await nextRequest();
    controller.abort();
    expect(await result).toEqual(['ignored']);
    await closed;
  });

  it('is not retried when its Retry-After is beyond maxDelay', async () => {
    expect(await typesOf(() => client.axiosWithRetry('429'))).toEqual(['failure']);
  });

  it('is closed if its response is retried, while the last response can be read', async () => {
    const result = client.fetchResponse(['stall', '503']);
    const { closed } = await nextRequest();
    expect(await (await result).text()).toBe('The body');
    await closed;
  });
});

describe('a real error from a ClientProxy', () => {
  it.each([
    ['refuse', 'No such order', 'ignored'],
    ['refuse', { statusCode: 404 }, 'ignored'],
    ['refuse', { code: 404 }, 'ignored'],
    ['refuse', { code: 5, message: 'No such order' }, 'ignored'],
    ['refuse', { code: 'ORDER_NOT_FOUND' }, 'ignored'],
    ['refuse', { code: '23505', severity: 'ERROR' }, 'ignored'],
    ['refuse', { code: 'ECONNREFUSED' }, 'failure'],
    ['refuse', { statusCode: 429 }, 'failure'],
    ['refuse', { statusCode: 500 }, 'failure'],
    ['refuse', { code: 14 }, 'failure'],
    ['crash', {}, 'failure'],
    ['unknown', {}, 'failure'],
  ])('for %s with %j counts as: %s', async (pattern, payload, type) => {
    expect(await typesOf(() => client.send(proxy, pattern, payload))).toEqual([type]);
  });

  it('for a hang is a timeout', async () => {
    const result = typesOf(() => client.send(proxy, 'hang'));
    await clock.advance('30s');
    expect(await result).toEqual(['timeout']);
  });

  it('for a reset connection is a failure', async () => {
    const resetting = createTcpServer((socket) => socket.once('data', () => socket.resetAndDestroy()));
    await once(resetting.listen(0, HOST), 'listening');
    const unlucky = proxyTo((resetting.address() as AddressInfo).port);
    try {
      expect(await typesOf(() => client.send(unlucky, 'refuse'))).toEqual(['failure']);
    } finally {
      await unlucky.close();
      resetting.close();
    }
  });
});

describe('an RpcException is judged by the real error that it wraps', () => {
  it.each<[string, string, () => Observable<unknown>]>([
    ['a 404', 'ignored', () => http.get(urlOf('404'))],
    ['a reset', 'failure', () => http.get(urlOf('reset'))],
    ['a remote refusal', 'ignored', () => proxy.send('refuse', 'No such order')],
    ['a remote crash', 'failure', () => proxy.send('crash', {})],
  ])('%s counts as: %s', async (_, type, call) => {
    expect(await typesOf(() => client.forward(call()))).toEqual([type]);
  });
});
