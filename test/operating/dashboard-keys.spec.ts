import { act, askForKeys, closeApps, startDashboard, watch } from './apps.js';

afterEach(closeApps);

const login = { kind: 'limit', name: 'login' };
const payments = { kind: 'breaker', name: 'payments' };
const options = { limits: { login: { rate: '2/min', trackKeys: true } } };
const start = (dashboard = {}) => startDashboard({ options, dashboard: { showKeys: true, ...dashboard } });

describe("the dashboard's keys", () => {
  it('can be neither read nor blocked without showKeys', async () => {
    const app = await startDashboard({ options });
    const refusal = { status: 403, message: expect.stringContaining('showKeys') };
    expect(await askForKeys(app, login)).toEqual(refusal);
    expect(await askForKeys(app, payments)).toEqual(refusal);
    expect(await act(app, { ...login, action: 'block', key: 'alice', duration: '1h' })).toEqual(refusal);
    expect((await app.limiters.get('login').peek('alice')).allowed).toBe(true);
  });

  it('can be read but not blocked on a read-only page', async () => {
    const app = await start({ readOnly: true });
    expect((await askForKeys(app, { ...login, key: 'alice' })).client).toMatchObject({ remaining: 2 });
    expect((await act(app, { ...login, action: 'block', key: 'alice', duration: '1h' })).status).toBe(403);
  });

  it('are behind the guards, and for the same origin alone', async () => {
    const guarded = await start({ guards: [{ canActivate: () => false }] });
    expect((await askForKeys(guarded, login)).status).toBe(403);
    expect((await askForKeys(await start(), login, { 'sec-fetch-site': 'cross-site' })).status).toBe(403);
  });

  it('need their handler under perHandler, and an action on a bare one says so', async () => {
    const limits = { login: { rate: '2/min', perHandler: true } };
    const app = await startDashboard({ options: { limits }, dashboard: { showKeys: true } });
    const answer = await act(app, { ...login, action: 'block', key: '203.0.113.7', duration: '1h' });
    expect(JSON.stringify(answer)).toContain('Class.method:203.0.113.7');
  });

  it('list the most refused, then the busiest, up to ten', async () => {
    const app = await start();
    for (let i = 0; i < 20; i++) await app.take(1, 'login', `quiet ${i}`);
    await app.take(2, 'login', 'busy');
    await app.take(5, 'login', 'greedy');
    const { keys } = await askForKeys(app, login);
    expect(keys).toHaveLength(10);
    expect(keys.slice(0, 2)).toEqual([
      { key: 'greedy', calls: 5, refused: 3 },
      { key: 'busy', calls: 2, refused: 0 },
    ]);
  });

  it("list a hundred of a breaker's open keys at most", async () => {
    const app = await start();
    for (let i = 0; i < 100; i++) await app.fail(3, 'payments', `host ${i}`);
    expect(await askForKeys(app, payments)).toMatchObject({ keys: { length: 100 }, hasMore: false });
    await app.fail(3, 'payments', 'one more');
    expect(await askForKeys(app, payments)).toMatchObject({ keys: { length: 100 }, hasMore: true });
  });

  it('are blocked and unblocked, with what was spent kept, and named in the log but not in the stream', async () => {
    const app = await start();
    const viewer = await watch(app);
    const standing = async () => (await askForKeys(app, { ...login, key: '4711' })).client;
    await app.take(1, 'login', '4711');

    await act(app, { ...login, action: 'block', key: 4711, duration: '1h' });
    expect(await standing()).toMatchObject({ blockedForMs: 3_600_000 });
    await act(app, { ...login, action: 'unblock', key: '4711' });
    expect(await standing()).toMatchObject({ blockedForMs: 0, remaining: 1 });

    expect(app.warnings[0]).toBe(
      "From the dashboard: block on the limit 'login' and the key #de650d61 for 3600000 ms",
    );
    const { changes } = await viewer.next();
    expect(changes.map(({ stamp: _random, ...change }) => change)).toEqual([
      { limit: 'login', to: 'unblocked-a-key', agoMs: 250, replicas: 1 },
      { limit: 'login', to: 'blocked-a-key', durationMs: 3_600_000, agoMs: 250, replicas: 1 },
    ]);
  });

  it('are logged with what an action really came to', async () => {
    const app = await start();
    const viewer = await watch(app);
    await app.take(2);
    for (const [action, duration] of [['unblock'], ['block', '3d'], ['block', '1 min'], ['reset-key']])
      await act(app, { ...login, action, key: 'alice', duration });
    expect(app.warnings.map((line) => line.split('. ')[1])).toEqual([
      'It was not blocked, so nothing has changed.',
      undefined,
      'It stays blocked for 3 days, as it was',
      'It had used 2, which is forgotten.',
    ]);
    expect((await viewer.next()).changes).toMatchObject([
      { to: 'reset-a-key', used: 2 },
      { to: 'left-a-key-blocked', durationMs: 3 * 86_400_000 },
      { to: 'blocked-a-key' },
    ]);
  });

  it('take an address for its key, unless told that it is exact', async () => {
    const app = await start();
    const keyFor = async (question) => (await askForKeys(app, { ...login, ...question })).client.key;
    expect(await keyFor({ key: '::ffff:203.0.113.7' })).toBe('203.0.113.7');
    expect(await keyFor({ key: '2001:db8::1' })).toBe(app.limiters.keyOfAddress('2001:db8::2'));
    expect(await keyFor({ key: '2001:db8::1', isExact: true })).toBe('2001:db8::1');
  });

  it('say what is wrong with a bad request', async () => {
    const app = await start();
    const bad: [Promise<unknown>, RegExp][] = [
      [askForKeys(app, { ...login, name: 'logn' }), /Unknown limit 'logn'/],
      [askForKeys(app, { ...login, key: 'x'.repeat(1001) }), /up to 1000 characters/],
      [act(app, { ...login, action: 'block', duration: '1h' }), /key is missing/],
      [act(app, { ...login, action: 'block', key: 'alice' }), /duration is missing/],
      [act(app, { ...payments, action: 'reset', key: 'acme' }), /'reset' takes no key/],
    ];
    for (const [answer, message] of bad)
      expect(await answer).toEqual({ status: 400, message: expect.stringMatching(message) });
  });
});
