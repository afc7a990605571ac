import { LimitStorage } from 'nestjs-limit';
import { act, closeApps, startDashboard, watch } from './apps.js';

afterEach(closeApps);

describe("the dashboard's actions", () => {
  const payments = { kind: 'breaker', name: 'payments' };
  const login = { kind: 'limit', name: 'login' };

  it('force a circuit for as long as they say, reset it, and are logged', async () => {
    const app = await startDashboard();
    const breaker = app.breakers.get('payments');
    await act(app, { ...payments, action: 'force-closed', duration: '30s' });
    await app.fail(5);
    expect(breaker.state).toBe('closed');
    expect(app.warnings).toEqual(["From the dashboard: force-closed on the breaker 'payments' for 30000 ms"]);

    await app.clock.advance('30s');
    await app.fail(3);
    expect(breaker.state).toBe('open');
    await act(app, { ...payments, action: 'reset' });
    expect(breaker.state).toBe('closed');
  });

  it('override a limit, which is marked until it is restored', async () => {
    const app = await startDashboard();
    const viewer = await watch(app);
    await act(app, { ...login, action: 'override', fields: { rate: '50/90s' }, duration: '1 min' });
    expect((await viewer.next()).limits).toMatchObject([
      { settings: { rate: '50/90s' }, override: { fields: { rate: '50/90s' }, endsInMs: 59_750 } },
    ]);

    await act(app, { ...login, action: 'restore' });
    const [limit] = (await viewer.next()).limits;
    expect([limit.settings.rate, limit.override]).toEqual(['2/min', undefined]);
  });

  it('show only the fields that an override sets', async () => {
    const app = await startDashboard();
    const viewer = await watch(app);
    await app.limiters.get('login').override({ rate: '9/min', burst: undefined, blockFor: '' }, '1min');
    const { limits, changes } = await viewer.next();
    expect([limits[0].override.fields, changes[0].fields]).toEqual([{ rate: '9/min' }, { rate: '9/min' }]);
  });

  it('replace only the live change that they name, if they name one', async () => {
    const app = await startDashboard();
    const override = (rate: string, replaces?: string | null) =>
      act(app, { ...login, action: 'override', fields: { rate }, duration: 30_000, replaces });
    const limit = async () => (await app.limiters.get('login').peek('alice')).limit;

    const { inForce } = await override('10/min', null);
    expect(await override('20/min', null)).toMatchObject({
      status: 409,
      inForce: { fields: { rate: '10/min' }, endsInMs: 30_000, stamp: inForce.stamp },
    });
    expect(await limit()).toBe(10);
    expect((await override('20/min', inForce.stamp)).status).toBe(200);
    expect((await act(app, { ...login, action: 'restore', replaces: inForce.stamp })).status).toBe(409);
    expect(await override('30/min')).toEqual({ status: 200, message: 'Done' });
    expect(await limit()).toBe(30);

    const force = (action: string) => act(app, { ...payments, action, duration: '1h', replaces: null });
    expect((await force('reset')).status).toBe(200);
    expect((await force('force-open')).status).toBe(200);
    expect(await force('force-closed')).toMatchObject({ status: 409, inForce: { state: 'open' } });
  });

  it('take back every setting as the page shows it', async () => {
    const limits = {
      paced: { algorithm: 'leaky-bucket', rate: '0.5/s', queue: 3, warmUp: '90s' },
      patient: { rate: '10/15min', maxWait: Infinity, blockFor: '1.5s' },
      quota: { algorithm: 'fixed-window', rate: '1000/day', dryRun: true },
    };
    const breakers = { strict: { failureRate: '0.5%', timeout: false, maxConcurrent: 4 } };
    const app = await startDashboard({ options: { limits, breakers } });
    const viewer = await watch(app);
    const settingsIn = (view) => [...view.limits, ...view.breakers].map(({ settings }) => settings);
    const before = await viewer.next();

    for (const kind of ['limit', 'breaker']) {
      for (const { name, settings: fields } of before[`${kind}s`]) {
        const { message } = await act(app, { kind, name, action: 'override', fields, duration: '1h' });
        expect(message).toBe('Done');
      }
    }
    expect(settingsIn(await viewer.next())).toEqual(settingsIn(before));
  });

  it('say what is wrong with a bad one, and change nothing', async () => {
    const app = await startDashboard();
    const bad: [object, RegExp][] = [
      [{ ...payments, action: 'force-open' }, /duration is missing/],
      [{ ...payments, action: 'force-open', duration: 'soon' }, /duration is 'soon'/],
      [{ ...payments, action: 'explode' }, /action is 'explode': expected one of/],
      [{ ...payments, name: 'paymnets', action: 'reset' }, /Unknown breaker 'paymnets'/],
      [{ ...login, action: 'reset' }, /A limit takes 'override' or 'restore'/],
      [{ ...login, action: 'override', duration: '1h' }, /at least one setting/],
      [{ ...login, action: 'override', duration: '1h', fields: { rate: '9' } }, /a rate needs a period/],
      [[], /expected an object/],
    ];
    for (const [action, message] of bad)
      expect(await act(app, action)).toEqual({ status: 400, message: expect.stringMatching(message) });
    expect(app.nest.get(LimitStorage).changes.inForce$.value.size).toBe(0);
  });
});
