import { once } from 'node:events';
import { createServer, type IncomingMessage, type ServerResponse } from 'node:http';
import type { AddressInfo } from 'node:net';
import { text } from 'node:stream/consumers';
import { CircuitBreakers, LimitEvents, type LimitModuleOptions } from 'nestjs-limit';
import { HOST, later, serve, type Setup } from '../guard/rig.js';

type Answer = (response: ServerResponse, request: IncomingMessage) => unknown;

export const json =
  (status: number, body: unknown = {}, headers = {}): Answer =>
  (response) =>
    response.writeHead(status, { 'content-type': 'application/json', ...headers }).end(JSON.stringify(body));

/** A server that gives these answers in turn, and the last one from then on. */
export async function dependency(...answers: Answer[]) {
  const seen: { method: string; url: string; headers: IncomingMessage['headers']; body: string }[] = [];
  const responses: ServerResponse[] = [];
  const server = createServer(async (request, response) => {
    const { method, url, headers } = request;
    const body = await text(request);
    seen.push({ method: method!, url: url!, headers, body });
    responses.push(response);
    (answers[seen.length - 1] ?? answers.at(-1))(response, request);
  });
  await once(server.listen(0, HOST), 'listening');
  later(() => server.close().closeAllConnections());
  return { url: `http://${HOST}:${(server.address() as AddressInfo).port}`, seen, responses };
}

/** An app with the breaker `api`, whose circuit opens after three failures. */
export async function caller(breaker: object = {}, options: LimitModuleOptions = {}, setup: Setup = {}) {
  const server = await serve(
    { breakers: { api: { minimumCalls: 3, timeout: '1s', ...breaker } }, ...options },
    setup,
  );
  const types: string[] = [];
  server.app.get(LimitEvents).calls$.subscribe(({ type }) => types.push(type));
  const breakers = server.app.get(CircuitBreakers);
  return { ...server, types, breakers, breaker: breakers.get('api') };
}

export const RETRY = { retry: { attempts: 2, delay: 0 } };
export const REFUSAL = { statusCode: 429, code: 'RATE_LIMITED', message: 'Too many requests', retryAfter: 7 };
