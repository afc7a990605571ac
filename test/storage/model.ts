// Whatever befalls a fleet, the invoices add up to the calls that were served, and no slot is held without a holder.
import { randomUUID } from 'node:crypto';
import fc from 'fast-check';
import { LimitException } from 'nestjs-limit';
import { FAULTS, UnreliableFleet } from './unreliable.js';

const REPLICAS = 3;
const SLOTS = 3;
/** Ann's calls are refunded and her anchor moves. Bob is reset. */
const KEYS = ['ann', 'bob'] as const;
const LEFT = new Error('The client left');

const perKey = () => ({ ann: 0, bob: 0 });

/** The replicas, and the ledger that an app would keep with none of the library's arithmetic. */
class Shop {
  readonly fleet: UnreliableFleet;
  readonly replicas: any[] = [];
  /** It runs the invoices, and nothing befalls it. */
  auditor;
  readonly plans = { ann: { rate: '30/day', anchor: '2026-01-01T00:00Z' }, bob: { rate: '30/day' } };
  isLookupFailing = false;
  readonly served = perKey();
  readonly invoiced = perKey();
  /** Of Bob's calls: those that a reset may undo, and those of this period that none has followed yet. */
  undone = 0;
  sinceReset = 0;
  /** A reset goes by times, which a step of the clock puts out of order. */
  hasStepped = false;
  hasReset = false;
  /** A call can be refunded until its period is invoiced. One that `isOld` may be of the period before. */
  refundable: { decision; cost: number; replica; isOld: boolean }[] = [];
  holders: { release; replica }[] = [];
  readonly errors: unknown[] = [];

  constructor(
    makeStorage,
    readonly policy: string,
  ) {
    const namespace = randomUUID();
    this.fleet = new UnreliableFleet((clock) => makeStorage(clock, namespace), Date.UTC(2026, 5, 1, 12));
  }

  async open() {
    this.auditor = await this.start(() => false);
    while (this.replicas.length < REPLICAS) this.replicas.push(await this.start());
  }

  start(isFailing = () => this.isLookupFailing) {
    const lookup = async (key) => (isFailing() ? Promise.reject(new Error('down')) : this.plans[key]);
    const quota = { rate: '30/day', timeZone: 'UTC', lookup, lookupTtl: '365d' };
    return this.fleet.start({ quota, slots: { maxConcurrent: SLOTS } }, this.policy);
  }

  serve(key, cost: number) {
    this.served[key] += cost;
    if (key === 'bob') this.sinceReset += cost;
  }

  /** Lets a call run beside the later commands. Only the library's own refusals may come of it. */
  launch(call: Promise<unknown>) {
    call.catch((error) => error === LEFT || error instanceof LimitException || this.errors.push(error));
  }

  /** Lets every replica catch up. Gives the way to cut off again those that were. */
  async heal() {
    const wereUp = this.replicas.map(({ link }) => link.isAllUp);
    this.fleet.storageClock.stepMs = 0;
    for (const { link } of this.replicas) {
      link.faults = [];
      link.setUp(true);
    }
    await this.fleet.pass(1);
    for (const { link } of this.replicas) {
      await link.deliverLate();
      link.hasFailed = false;
    }
    return () => this.replicas.forEach(({ link }, i) => link.setUp(wereUp[i]));
  }

  peek(key, period = 'current') {
    return this.auditor.limiter('quota').peek(key, { period });
  }

  /** Each period is invoiced as late as can be, just before the next one ends, so that outages span turns. */
  async turn() {
    const cutAgain = await this.heal();
    const ends = await Promise.all(KEYS.map(async (key) => (await this.peek(key)).resetAfterMs));
    const leapMs = Math.min(...ends) + 5000;
    for (const key of KEYS.filter((_, i) => ends[i] < leapMs)) {
      this.invoiced[key] += (await this.peek(key, 'previous')).used;
      if (key === 'bob') this.sinceReset = 0;
    }
    this.refundable = this.refundable.filter((call) => !call.isOld && (call.isOld = true));
    cutAgain();
    this.fleet.clock.leapt += leapMs;
  }

  async audit() {
    await this.heal();
    // A request that came after its replica had given it up holds a slot for one lease, by the storage's clock.
    await this.fleet.pass(this.hasStepped ? 51 : 21);
    expect(this.errors).toEqual([]);
    expect((await this.auditor.limiter('slots').peek('key')).used).toBe(this.holders.length);
    for (const { release } of this.holders) await release();
    await this.fleet.quiet();
    expect((await this.auditor.limiter('slots').peek('key')).used).toBe(0);

    const { invoiced, served } = this;
    for (const key of KEYS)
      invoiced[key] += (await this.peek(key, 'previous')).used + (await this.peek(key)).used;
    for (const { key, amount } of this.fleet.unsent) invoiced[key] += amount;
    expect(invoiced.ann).toBe(served.ann);
    expect(invoiced.bob).toBeLessThanOrEqual(served.bob);
    if (!this.hasStepped || !this.hasReset)
      expect(invoiced.bob).toBeGreaterThanOrEqual(served.bob - this.undone);
  }
}

/** A command, with the arbitrary values that it takes. `replica` is one of the three. */
function command(
  name: string,
  values: Record<string, fc.Arbitrary<any>>,
  run: (shop: Shop, given: any) => unknown,
) {
  return fc.record({ on: fc.nat(REPLICAS - 1), ...values }).map((given) => ({
    check: () => true,
    toString: () => `${name} ${JSON.stringify(given)}`,
    async run(_, shop: Shop) {
      await shop.fleet.clock.advance(1);
      await run(shop, { ...given, replica: shop.replicas[given.on] });
      await shop.fleet.quiet();
    },
  }));
}

const key = fc.constantFrom('ann', 'ann', 'bob');
const cost = fc.constantFrom(1, 1, 2, 7);

const calls = command(
  'calls',
  { key, cost, waves: fc.constantFrom(1, 1, 3), leaves: fc.constantFrom(false, false, false, true) },
  async (shop, { replica, key, cost, waves, leaves }) => {
    for (let call = 0; call < 2 * waves; call++) {
      const client = new AbortController();
      const taken = replica.limiter('quota').take(key, { cost, signal: client.signal });
      if (leaves && key === 'ann') client.abort(LEFT);
      shop.launch(
        taken.then((decision) => {
          // A dry run lets a call pass whose period is unknown, and so cannot count it.
          if (!decision.allowed || decision.claim?.plan.isUnknown) return;
          shop.serve(key, cost);
          if (key === 'ann') shop.refundable.push({ decision, cost, replica, isOld: shop.hasStepped });
        }),
      );
      if (call % 2) await new Promise(setImmediate);
    }
  },
);

const refund = command(
  'refund',
  { back: fc.nat(4), to: fc.constantFrom(0, 0, 3) },
  async (shop, { back, to }) => {
    const [call] = shop.refundable.splice(-1 - back, 1);
    if (!call) return;
    shop.served.ann += to - call.cost;
    await call.decision.settle(to);
  },
);

const hold = command('hold', { leaves: fc.boolean() }, async (shop, { replica, leaves }) => {
  const client = new AbortController();
  const options = leaves ? { maxWait: '1h', signal: client.signal } : {};
  const taken = replica.limiter('slots').take('key', options);
  shop.launch(taken.then(({ allowed, release }) => allowed && shop.holders.push({ release, replica })));
  await shop.fleet.quiet();
  client.abort(LEFT);
});

const fault = command(
  'fault',
  { faults: fc.array(fc.constantFrom(...FAULTS), { minLength: 1, maxLength: 3 }) },
  (_, given) => {
    given.replica.link.faults = [...given.faults];
  },
);

const COMMANDS = [
  ...Array(4).fill(calls),
  ...Array(3).fill(fault),
  ...Array(2).fill([refund, hold]).flat(),
  command('call that holds a slot', { cost }, (shop, { replica, cost }) => {
    if (shop.isLookupFailing) return;
    const taken = (async () =>
      replica.limiters.pacer(['quota', 'slots']).take(['ann', 'key'], [cost, 1], {}))();
    shop.launch(
      taken.then((release) => {
        if (replica.limiter('quota').limit.lookups.known('ann')?.plan.isUnknown === false)
          shop.serve('ann', cost);
        shop.holders.push({ release, replica });
      }),
    );
  }),
  command('release', {}, (shop) => shop.holders.shift()?.release()),
  command('cut', {}, (_, { replica }) => replica.link.setUp(false)),
  command('restore', {}, (_, { replica }) => replica.link.setUp(true)),
  command('late delivery', {}, (_, { replica }) => replica.link.deliverLate()),
  command('wait', { seconds: fc.constantFrom(1, 6) }, (shop, { seconds }) => shop.fleet.pass(seconds)),
  command('turn', {}, (shop) => shop.turn()),
  command('clock step', { byMs: fc.constantFrom(-30_000, 0, 30_000) }, (shop, { byMs }) => {
    shop.fleet.storageClock.stepMs = byMs;
    shop.hasStepped = true;
  }),
  command('lookups', { fail: fc.boolean() }, (shop, { fail }) => void (shop.isLookupFailing = fail)),
  command(
    'plan',
    { rate: fc.constantFrom('0/day', '10/day', '200/day'), hour: fc.constantFrom('00', '00', '06', '18') },
    async (shop, { rate, hour }) => {
      // Or the clock's return could be a turn of the new calendar, for which no invoice is run.
      shop.fleet.storageClock.stepMs = 0;
      shop.plans.ann = { rate, anchor: `2026-01-01T${hour}:00Z` };
      for (const each of [shop.auditor, ...shop.replicas]) await each.limiter('quota').refresh('ann');
    },
  ),
  command(
    'override',
    { fields: fc.constantFrom({ dryRun: true }, { rate: '5/day' }) },
    (_, { replica, fields }) => replica.limiter('quota').override(fields, '1h'),
  ),
  command('reset', {}, async (shop, { replica }) => {
    const reset = replica.limiter('quota').reset('bob');
    shop.launch(
      reset.then(() =>
        Object.assign(shop, { undone: shop.undone + shop.sinceReset, sinceReset: 0, hasReset: true }),
      ),
    );
  }),
  command('shutdown', { isAway: fc.boolean() }, async (shop, { on, replica, isAway }) => {
    const { link } = replica;
    // A replica that ends while a batch of its own is in doubt cannot know what the storage has.
    link.isAllUp = !isAway || link.hasFailed;
    await replica.close();
    shop.holders = shop.holders.filter((holder) => holder.replica !== replica);
    shop.refundable = shop.refundable.filter((call) => call.replica !== replica);
    shop.replicas[on] = await shop.start();
  }),
];

/** `makeStorage(testClock, namespace)` gives a shared storage that goes by that clock. */
export function checkBillsAndSlots(makeStorage, { numRuns, seed = 23 }) {
  const policies = fc.constantFrom('local', 'local', 'allow', 'deny');
  const property = fc.asyncProperty(
    policies,
    fc.commands(COMMANDS, { maxCommands: 60, size: 'max' }),
    async (policy, commands) => {
      const shop = new Shop(makeStorage, policy);
      try {
        await shop.open();
        await fc.asyncModelRun(() => ({ model: {}, real: shop }), commands);
        await shop.audit();
      } finally {
        await shop.fleet.stop();
      }
    },
  );
  return fc.assert(property, { seed, numRuns });
}
