import { Metadata } from '@grpc/grpc-js';
import { describe, expect, it } from '@jest/globals';
import { Controller, Get, Injectable, Param, UseGuards } from '@nestjs/common';
import {
  ClientProxyFactory,
  Ctx,
  EventPattern,
  GrpcMethod,
  GrpcStreamMethod,
  MessagePattern,
  Payload,
  RpcException,
  Transport,
} from '@nestjs/microservices';
import { fileURLToPath } from 'node:url';
import {
  CurrentRequest,
  CallTimeoutException,
  CircuitBreaker,
  CircuitOpenException,
  Deadline,
  type LimitModuleOptions,
  Priority,
  RateLimit,
  RateLimitException,
  Throttle,
} from 'nestjs-limit';
import { protectClient } from 'nestjs-limit/clients';
import { map, firstValueFrom, mergeMap, type Observable, of, Subject, toArray } from 'rxjs';
import { Probe, TIMED_OUT } from '../context/rig.js';
import { HOST, later, serve } from '../guard/rig.js';
import { eventually } from '../support/eventually.js';
import { freePort } from '../support/redis.js';
import { caller, REFUSAL, RETRY } from './rig.js';

const protoPath = fileURLToPath(new URL('../transports/shop.proto', import.meta.url));
const isLimited = (_, context) => context.switchToRpc().getData()?.text === 'limited';

/** Does what a note's text says. */
@Controller()
@UseGuards(Throttle)
@RateLimit({ rate: '1/min', key: 'global', skipIf: (...args) => !isLimited(args[0], args[1]) })
class Shop {
  readonly notes = new Subject<object>();
  readonly received: { note: { text: string }; context: any }[] = [];
  isDown = false;

  constructor(private readonly probe: Probe) {}

  @MessagePattern('buy', Transport.TCP) message(@Payload() note, @Ctx() context) {
    return this.buy(note, context);
  }
  @EventPattern('bought', Transport.TCP) event() {
    this.probe.notes.push(this.probe.see());
  }
  @EventPattern('relay', Transport.TCP) relay(@Payload() refusal) {
    return this.probe.breakers.get('default').execute(() => Promise.reject(refusal));
  }
  @GrpcMethod() async buy(note, context) {
    this.received.push({ note, context });
    this.probe.notes.push(this.probe.request.signal);
    if (note.text === 'open') throw new CircuitOpenException('stock', 7000);
    if (this.isDown) throw new RpcException({ code: 14, status: 503, message: 'down' });
    return { text: note.text === 'hold' ? await this.probe.hold() : this.probe.see() };
  }
  @GrpcMethod() @Deadline('1h', { cancelOnLeave: false }) async handler() {
    return { text: await this.probe.hold() };
  }
  @GrpcMethod() watch(_, __, call) {
    this.probe.notes.push(this.probe.see(), call.getDeadline());
    return this.notes;
  }
  @GrpcStreamMethod() upload(notes: Observable<{ text: string }>) {
    return notes.pipe(mergeMap((note) => this.buy(note, undefined)));
  }
}

/** The outer service, whose routes do whatever a test sets. */
@Injectable()
class Link {
  ask!: (text: string) => Observable<unknown>;

  @CircuitBreaker('api', { returns: 'observable' }) plain(text: string): Observable<unknown> {
    return this.ask(text);
  }
}

@Controller()
class Outer {
  constructor(private readonly link: Link) {}

  @Get('ask/:text') @Priority('critical') ask(@Param('text') text: string) {
    return this.link.ask(text);
  }
  @Get('plain/:text') plain(@Param('text') text: string) {
    return this.link.plain(text);
  }
}

type Kind = 'TCP' | 'gRPC';

async function start(
  kind: Kind,
  breaker: object = { internal: true },
  innerOptions: LimitModuleOptions = {},
) {
  const port = await freePort();
  const channelOptions = { 'grpc.enable_http_proxy': 0 };
  const settings: any =
    kind === 'TCP'
      ? { transport: Transport.TCP, options: { host: HOST, port } }
      : {
          transport: Transport.GRPC,
          options: { package: 'shop', protoPath, url: `${HOST}:${port}`, channelOptions },
        };
  const inner = await serve(
    { propagation: { trust: [`${HOST}/32`] }, ...innerOptions },
    {
      controllers: [Shop],
      providers: [Probe],
      prepare: (app) => (app.connectMicroservice(settings), app.startAllMicroservices()),
    },
  );
  const outer = await caller(
    { timeout: '1min', ...breaker },
    { propagation: { deadline: '20s' }, limits: { once: { rate: '1/min', maxWait: 0 } } },
    { controllers: [Outer], providers: [Link] },
  );
  const client: any = ClientProxyFactory.create(settings);
  later(() => client.close());
  const link = outer.app.get(Link);
  link.ask = (text) =>
    kind === 'TCP' ? client.send('buy', { text }) : client.getService('Shop').buy({ text });
  return {
    ...outer,
    inner,
    client,
    link,
    port,
    shop: inner.app.get(Shop),
    probe: inner.app.get(Probe),
    protect: (options?: object) => protectClient(client, outer.breaker, options),
    ask: (text = 'see') => firstValueFrom(link.ask(text)).catch((error) => error),
  };
}

/** gRPC's deadline runs on real time, so some of it has passed, and it is rounded up. */
const CRITICAL_20S = /^critical (1\d|20)\d{3}$/;

it.each<Kind>(['TCP', 'gRPC'])(
  'a bare %s client that an expired request connected spoils no later one',
  async (kind) => {
    const { get, link, probe, clock, app } = await start(kind);
    const first = get('/ask/hold');
    await probe.isHolding();
    await clock.advance('20s');
    expect((await first).status).toBe(504);
    const { ask } = link;
    link.ask = (text) => ask(text).pipe(map(() => String(app.get(CurrentRequest).remainingMs)));

    expect((await get('/ask/see')).body).toBe('20000');
  },
);

describe.each<Kind>(['TCP', 'gRPC'])('a protected client over %s', (kind) => {
  it('counts each call once, though it is protected twice, and opens its circuit', async () => {
    const { protect, ask, shop, types, client } = await start(kind);
    expect([protect(), protect(RETRY)]).toEqual([client, client]);
    await ask();
    shop.isDown = true;
    await ask();

    expect(await ask()).toBeInstanceOf(CircuitOpenException);
    expect([types, shop.received.length]).toEqual([
      ['success', 'failure', 'retry', 'failure', 'rejected'],
      3,
    ]);
  });

  it("passes on a refusal by the inner service's own circuit, with no filter on either side", async () => {
    const { protect, get, types } = await start(kind);
    protect();

    expect(await get('/ask/open')).toMatchObject({ status: 503, headers: { 'retry-after': '7' } });
    expect(types).toEqual(['ignored']);
  });

  it('hands on the deadline and the priority, and leaves the payload alone', async () => {
    const { protect, get, shop } = await start(kind);
    protect();

    expect((await get('/ask/see')).body.text).toMatch(CRITICAL_20S);
    expect(shop.received[0].note).toEqual({ text: 'see' });
  });

  it('sends nothing to a third party, nor outside a request', async () => {
    const [stranger, own] = [await start(kind, {}), await start(kind)];
    for (const { protect } of [stranger, own]) protect();
    await own.get('/ask/see');

    expect([(await stranger.get('/ask/see')).body, await own.ask()]).toEqual(
      Array(2).fill({ text: 'normal Infinity' }),
    );
  });

  it("goes on in its own request's context after an answer on a shared connection", async () => {
    const { protect, get, ask, link } = await start(kind);
    protect();
    await ask();
    const once = link.ask;
    link.ask = (text) => once(text).pipe(mergeMap(() => once(text)));

    expect((await get('/ask/see')).body.text).toMatch(CRITICAL_20S);
  });

  it.each(['ask', 'plain'])('lets a refusal through /%s to the outer client, as no failure', async (path) => {
    const { protect, get, statuses, types, errors } = await start(kind, {});
    if (path === 'ask') protect(RETRY);
    expect(await statuses(5, `/${path}/limited`)).toEqual([200, 429, 429, 429, 429]);

    const refusal = await get(`/${path}/limited`);
    expect(refusal).toMatchObject({
      headers: { 'retry-after': '60' },
      body: { code: 'RATE_LIMITED', retryAfter: 60 },
    });
    expect([types, errors]).toEqual([['success', ...Array(5).fill('ignored')], []]);
  });

  it('counts an inner timeout as a failure', async () => {
    const { protect, ask, probe, inner, types } = await start(kind, {}, { propagation: { deadline: '1s' } });
    protect();
    const answer = ask('hold');
    await probe.isHolding();
    await inner.clock.advance('1s');

    expect(await answer).toBeInstanceOf(CallTimeoutException);
    expect(types).toEqual(['failure']);
  });

  it('takes fallback, key and pace', async () => {
    const { protect, ask, breakers, port } = await start(kind);
    await (protect(), ask('limited'));
    protect({ fallback: (error, request) => ({ error, request }), pace: 'once', key: 'host' });

    expect(await ask('limited')).toEqual({
      error: expect.any(RateLimitException),
      request: { pattern: kind === 'TCP' ? 'buy' : 'Shop.buy', data: { text: 'limited' } },
    });
    expect((await ask()).error.code).toBe('PACE_EXCEEDED');
    await breakers.get('api', `${HOST}:${port}`).force('open', '1min');
    expect((await ask()).error.code).toBe('CIRCUIT_OPEN');
  });

  it('merges calls, and gives the last good answer', async () => {
    const { protect, ask, shop } = await start(kind);
    protect({ merge: true, lastGood: '1min', resultKey: ({ data }) => data.text });
    const answers = await Promise.all([ask(), ask(), ask()]);
    expect(shop.received).toHaveLength(1);
    shop.isDown = true;

    expect([...answers, await ask()]).toEqual(Array(4).fill({ text: 'normal Infinity' }));
  });

  it('hedges, and keeps to its deadline', async () => {
    const { protect, ask, probe, clock } = await start(kind);
    protect({ hedge: { after: '1s' }, deadline: '3s' });
    const answer = ask('hold');
    await probe.isHolding();
    await clock.advance('1s');
    await probe.isHolding(2);
    await clock.advance('2s');

    expect(await answer).toBeInstanceOf(CallTimeoutException);
  });
});

describe('a protected ClientProxy', () => {
  it("keeps the app's dispatch hook, whenever it is set", async () => {
    const { protect, get, client, shop } = await start('TCP');
    protect();
    client.setOnDispatchHook((packet) => (packet.metadata = { tenant: 'a' }));

    expect((await get('/ask/see')).body.text).toMatch(CRITICAL_20S);
    expect(shop.received[0].context.getMetadata()).toMatchObject({ tenant: 'a' });
  });

  it('gives an event no deadline, whatever its metadata says', async () => {
    const { protect, get, client, link, probe, types } = await start('TCP');
    protect();
    client.setOnDispatchHook((packet) => (packet.metadata = { 'X-Request-Timeout-Ms': '50' }));
    link.ask = () => client.emit('bought', {});
    await get('/ask/see');

    await eventually(() => expect([probe.notes, types]).toEqual([['normal Infinity'], []]));
  });

  it("logs another service's refusal that ends an event's handler", async () => {
    const { client, errors } = await start('TCP', {}, { breakers: { default: {} } });
    client.emit('relay', { status: 'error', ...REFUSAL });

    await eventually(() => expect(errors).toEqual([expect.stringMatching(/handler failed.*RATE_LIMITED/)]));
  });

  it('lets any fallback answer for an inner service that is shutting down', async () => {
    const { breaker } = await caller();
    const closing = () => Promise.reject({ status: 'error', statusCode: 503, code: 'SHUTTING_DOWN' });

    expect(await breaker.execute(closing, { fallback: () => 'stand-in' })).toBe('stand-in');
  });

  it('says what it takes, and counts no message that Nest refuses to send', async () => {
    const { protect, breaker, types } = await start('TCP');
    expect(() => protectClient({} as never, breaker)).toThrow('takes a ClientProxy or a ClientGrpc');

    await expect(firstValueFrom(protect().send('buy', undefined))).rejects.toThrow('invalid data');
    expect(types).toEqual([]);
  });
});

describe('a protected ClientGrpc', () => {
  it("keeps the app's metadata as it is, and its earlier deadline", async () => {
    const { protect, get, link, shop } = await start('gRPC');
    const [service, metadata] = [protect().getService('Shop'), new Metadata()];
    metadata.set('tenant', 'a');
    link.ask = () => service.buy({}, metadata, { deadline: Date.now() + 9000 });

    expect((await get('/ask/see')).body.text).toMatch(/^critical \d{4}$/);
    expect([shop.received[0].context.get('tenant'), metadata.getMap()]).toEqual([['a'], { tenant: 'a' }]);
  });

  it('raises no priority from outside trust', async () => {
    const { protect, get } = await start('gRPC', undefined, { propagation: { trust: ['10.0.0.0/8'] } });
    protect();

    expect((await get('/ask/see')).body.text).toMatch(/^normal \d{5}$/);
  });

  it("answers 504 when gRPC's own deadline passes first", async () => {
    const { protect, get } = await start('gRPC');
    protect();

    expect((await get('/ask/hold', { 'x-request-timeout-ms': '100' })).body).toEqual(TIMED_OUT);
  });

  it('cancels the inner work when its client leaves, but not after an answer', async () => {
    const { protect, get, probe } = await start('gRPC');
    protect();
    await get('/ask/see');
    const client = new AbortController();
    get('/ask/hold', {}, client.signal).catch(() => {});
    await probe.isHolding();
    client.abort();

    await eventually(() => probe.signals[0].aborted);
    expect(probe.notes[0]).toMatchObject({ aborted: false });
  });

  it('does not cancel a write that says so', async () => {
    const { protect, probe, ask } = await start('gRPC');
    const call = protect().getService('Shop').handler({}).subscribe();
    await probe.isHolding();
    call.unsubscribe();
    await ask();

    expect(probe.signals[0].aborted).toBe(false);
  });

  it('gives a stream its deadline only until the first value', async () => {
    const { protect, get, link, shop, probe, inner } = await start('gRPC');
    const service = protect().getService('Shop');
    link.ask = () => service.watch({}).pipe(toArray());
    const answer = get('/ask/see');
    await eventually(() => shop.notes.observed);
    shop.notes.next({ text: 'first' });
    await inner.clock.advance('1h');
    shop.notes.next({ text: 'second' });
    shop.notes.complete();

    expect([(await answer).body.length, probe.notes]).toEqual([2, ['critical 20000', Infinity]]);
  });

  it('never sends a stream of requests twice', async () => {
    const { protect, shop } = await start('gRPC');
    shop.isDown = true;
    const upload = protect(RETRY)
      .getService('Shop')
      .upload(of({ text: 'part' }));

    await expect(firstValueFrom(upload)).rejects.toMatchObject({ code: 14 });
    expect(shop.received).toHaveLength(1);
  });

  it('warns of a service that was taken before', async () => {
    const { protect, client, warnings } = await start('gRPC');
    client.getService('Shop');
    protect();

    expect(warnings).toContainEqual(expect.stringContaining('that copy is not protected'));
  });
});

it('lets no request that expired spoil the connection that it opened for later ones', async () => {
  const { get, link, probe, clock, breaker, protect } = await start('TCP');
  protect();
  const { ask } = link;
  link.ask = (text) => ask(text).pipe(mergeMap(() => breaker.execute(() => 'ran')));
  const first = get('/ask/hold');
  await probe.isHolding();
  await clock.advance('20s');

  expect([(await first).status, (await get('/ask/see')).body]).toEqual([504, 'ran']);
});

it("runs the later messages of a gRPC stream in its call's context", async () => {
  const { client, shop } = await start('gRPC');
  const [notes, metadata] = [new Subject<object>(), new Metadata()];
  metadata.set('x-request-priority', 'critical');
  const answer = firstValueFrom(client.getService('Shop').upload(notes, metadata));
  for (const count of [1, 2]) {
    notes.next({ text: 'see' });
    await eventually(() => shop.received.length === count);
  }
  notes.complete();

  expect(await answer).toEqual({ text: 'critical Infinity' });
});
