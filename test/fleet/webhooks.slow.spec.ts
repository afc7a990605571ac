// The recipe of docs/guides/send-webhooks.md, as it is printed but for its times, in three processes.
import { once } from 'node:events';
import { mkdirSync, writeFileSync } from 'node:fs';
import { createServer, type Server, type ServerResponse } from 'node:http';
import type { AddressInfo } from 'node:net';
import { resolve } from 'node:path';
import ts from 'typescript';
import { eventually } from '../support/eventually.js';
import { samplesOf } from '../support/markdown.js';
import { askAll, startProcesses } from './processes.js';
import { keyIn, useRedis } from './replicas.js';

const FOLDER = resolve('build/webhooks');
const OPEN_FOR_MS = 300_000;
/** Short enough to wait for, or long enough that a busy machine changes nothing. */
const TIMES = {
  "lease: '15s'": "lease: '3s'",
  "timeout: '10s'": "timeout: '5s'",
  "openFor: '30s'": `openFor: ${OPEN_FOR_MS}`,
  "namespace: 'shop'": "namespace: 'shop', timeout: '3s'",
};

const redis = useRedis();
const servers: Server[] = [];
let replicas: any[] = [];

function compileRecipe() {
  const compilerOptions = {
    module: ts.ModuleKind.ES2022,
    target: ts.ScriptTarget.ES2022,
    experimentalDecorators: true,
    emitDecoratorMetadata: true,
  };
  const codes = samplesOf('docs/guides/send-webhooks.md').map(({ code }) => code);
  for (const [printed, used] of Object.entries(TIMES)) {
    expect(codes[0]).toContain(printed);
    codes[0] = codes[0].replace(printed, used);
  }
  mkdirSync(FOLDER, { recursive: true });
  codes.forEach((code, index) => writeFileSync(`${FOLDER}/${index}.js`, ts.transpile(code, compilerOptions)));
}

const allConnect = (isConnected = true) =>
  eventually(async () => (await askAll(replicas, 'isConnected')).every((each) => each === isConnected));

beforeAll(compileRecipe);
beforeEach(async () => {
  const fresh = await startProcesses(3 - replicas.length, resolve('test/fleet/webhook-replica.js'));
  replicas.push(...fresh);
  await askAll(fresh, 'start', FOLDER, redis.url);
  await allConnect();
}, 120_000);
afterAll(async () => {
  await Promise.all(replicas.map((replica) => replica.end()));
  for (const server of servers) server.close().closeAllConnections();
});

function kill(victim) {
  replicas = replicas.filter((replica) => replica !== victim);
  return victim.end();
}

/** A customer's server. With no `status`, it holds each request until `answer`. */
async function startHost(status?: number, headers = {}) {
  const held = new Set<ServerResponse>();
  const server = createServer((request, response) => {
    host.received.push(request.headers['webhook-id'] as string);
    if (host.status) return void response.writeHead(host.status, headers).end();
    held.add(response.on('close', () => held.delete(response)));
    host.mostAtOnce = Math.max(host.mostAtOnce, held.size);
  });
  servers.push(server);
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const name = `127.0.0.1:${(server.address() as AddressInfo).port}`;
  const host = {
    name,
    url: `http://${name}/hook`,
    status,
    held,
    received: [] as string[],
    mostAtOnce: 0,
    answer: () => held.forEach((response) => (held.delete(response), response.end())),
    ...keyIn(redis, name, 'webhooks', (rest) => `limit:shop:1:${rest}`),
  };
  return host;
}

const allPause = ({ name }, isPaused = true) =>
  eventually(async () =>
    (await askAll(replicas, 'pausedHosts')).every((hosts) => hosts.includes(name) === isPaused),
  );

async function startDeadHost() {
  const host = await startHost(503);
  for (let turn = 0; turn < 5; turn++) {
    const { ask } = replicas[turn % replicas.length];
    expect(await ask('deliver', host.url)).toEqual({ delivered: false, sent: true });
  }
  await allPause(host);
  return host;
}

/** As a queue would: it offers the webhook to one replica after another until it is delivered. */
function enqueue(url: string, id: string, turn = 0) {
  const offer = () => replicas[turn++ % replicas.length].ask('deliver', url, id);
  return eventually(async () => (await offer()).delivered, { timeout: 25_000 });
}

const enqueueMany = (url: string, name: string, count: number) =>
  Promise.all(Array.from({ length: count }, (_, index) => enqueue(url, `${name} ${index}`, index)));

it('finds a dead host with five requests, spares the others, and resumes it on request', async () => {
  const [dead, healthy, gone] = [await startDeadHost(), await startHost(200), await startHost(410)];
  for (const delivery of await askAll(replicas, 'deliver', dead.url)) {
    expect(delivery).toMatchObject({ sent: false, retryAfterMs: expect.any(Number) });
  }
  expect(dead.received).toHaveLength(5);
  for (let round = 0; round < 4; round++) await askAll(replicas, 'deliver', gone.url);
  expect(gone.received).toHaveLength(12);
  await enqueueMany(healthy.url, 'event', 12);

  dead.status = 200;
  await replicas[2].ask('resume', dead.name);
  await allPause(dead, false);
  expect(await askAll(replicas, 'deliver', dead.url)).toEqual(replicas.map(() => ({ delivered: true })));
});

it("obeys a host's Retry-After on every replica", async () => {
  const host = await startHost(429, { 'Retry-After': '120' });
  await replicas[0].ask('deliver', host.url);
  await allPause(host);
  for (const { retryAfterMs } of await askAll(replicas, 'deliver', host.url)) {
    expect(Math.ceil(retryAfterMs / 60_000)).toBe(2);
  }
  expect(host.received).toHaveLength(1);
});

it('keeps to four requests at a host, and loses no slot with a replica that is killed', async () => {
  const host = await startHost();
  const [victim] = replicas;
  const doomed = Promise.allSettled([0, 1, 2, 3].map(() => victim.ask('deliver', host.url, 'doomed')));
  await eventually(() => host.held.size === 4);
  await kill(victim);
  await doomed;
  await eventually(() => host.held.size === 0);

  const delivered = enqueueMany(host.url, 'event', 12);
  for (let batch = 0; batch < 3; batch++) {
    await eventually(() => host.held.size === 4);
    host.answer();
  }
  await delivered;
  expect(host.mostAtOnce).toBe(4);
});

it('probes once at a time, and again after the prober is killed', async () => {
  const host = await startDeadHost();
  host.status = undefined;
  await host.age(OPEN_FOR_MS);
  const [victim] = replicas;
  await victim.ask('report', host.name);
  const doomed = victim.ask('deliver', host.url, 'doomed').catch(() => {});
  await eventually(() => host.held.size === 1);
  await kill(victim);
  await doomed;

  const delivered = enqueueMany(host.url, 'event', 6);
  await eventually(() => host.received.length > 6);
  expect([host.received.length, host.mostAtOnce]).toEqual([7, 1]);
  host.status = 200;
  host.answer();
  await delivered;
  await allPause(host, false);
});

it('delivers while Redis is frozen, dead and empty, and keeps a dead host shut throughout', async () => {
  const [dead, healthy] = [await startDeadHost(), await startHost(200)];
  const faults = {
    frozen: () => redis.freeze(),
    dead: () => redis.kill().then(() => allConnect(false)),
    empty: () => redis.restart().then(() => allConnect()),
  };
  for (const [name, fault] of Object.entries(faults)) {
    await fault();
    await enqueueMany(healthy.url, name, 12);
    await askAll(replicas, 'deliver', dead.url);
  }
  expect(healthy.received).toHaveLength(36);
  expect(dead.received).toHaveLength(5);

  await eventually(async () => (await dead.record()).state === 'open');
  dead.status = 200;
  await dead.age(OPEN_FOR_MS);
  await enqueue(dead.url, 'probe');
  await allPause(dead, false);
});

test("one customer's bad URL does not count against a host", async () => {
  const [host, [{ ask }]] = [await startHost(200), replicas];
  for (const url of [...Array(6).fill(host.url.replace('//', '//ann:secret@')), 'no address'])
    expect(await ask('deliver', url)).toEqual({ delivered: false, sent: false, isBadUrl: true });
  expect(await ask('deliver', host.url)).toEqual({ delivered: true });
});
