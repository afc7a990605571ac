// What the soak adds to the demo in each replica: a route for each of the features in ./features.
import { setTimeout as sleep } from 'node:timers/promises';
import { ConflictException, Controller, Get, Inject, Post, Query, Sse, UseGuards } from '@nestjs/common';
import {
  CircuitBreakers,
  LoadGroup,
  LoadShedding,
  Priority,
  RateLimit,
  RateLimitDecision,
  RateLimiters,
  SkipLoadShedding,
  SkipRateLimit,
  Throttle,
} from 'nestjs-limit';
import { defer, finalize, interval, map, take } from 'rxjs';
import { QUOTA } from './features/quotas.js';
import { MINIMUM_CALLS, OPEN_FOR_MS } from './features/shared-keys.js';
import { POOL_SIZE, QUERY_MS } from './features/shedding.js';
import { HOLD_MS, LEASE_MS, SLOTS } from './features/slots.js';

const key = ({ query }) => query.customer;
/** The same on every replica, and far from its next turn. */
const anchor = process.env.BILLED_FROM;

export const limits = {
  'soak-quota': { rate: '1/month', key, lookup: async () => ({ rate: `${QUOTA}/month`, anchor }) },
  'soak-slots': { maxConcurrent: SLOTS, lease: LEASE_MS, maxWait: HOLD_MS / 2, key },
};
export const breakers = {
  'soak-webhooks': {
    sharedKeys: !process.env.DATABASE_URL,
    minimumCalls: MINIMUM_CALLS,
    openFor: OPEN_FOR_MS,
  },
};

/** Gives the function that tells the soak how long a slot was held. All processes share this clock. */
function hold(customer, { degraded }) {
  const now = () => Number(process.hrtime.bigint()) / 1e6;
  const from = now();
  return () => process.send({ held: { customer, degraded, from, to: now() } });
}

export class SoakController {
  /** When each connection of the pool is next free. */
  pool = Array.from({ length: POOL_SIZE }, () => 0);

  constructor(limiters, breakers, shedding) {
    Object.assign(this, { limiters, shedding, breakers });
  }

  call(_query, { degraded }) {
    return { degraded };
  }

  async job({ customer }, decision) {
    await sleep(HOLD_MS).finally(hold(customer, decision));
  }

  async failingJob(query, decision) {
    await this.job(query, decision);
    throw new ConflictException();
  }

  stream({ customer }, decision) {
    const events = interval(HOLD_MS / 4).pipe(
      take(4),
      map((data) => ({ data })),
    );
    return defer(() => events.pipe(finalize(hold(customer, decision))));
  }

  async webhook({ host, health }) {
    let sent = false;
    const deliver = async () => {
      sent = true;
      await sleep(5);
      if (health === 'dead') throw new Error(`${host} is dead`);
    };
    await this.breakers.get('soak-webhooks', host).execute(deliver, { fallback: () => {} });
    return { sent };
  }

  async report() {
    const now = performance.now();
    const doneAt = Math.max(now, this.pool.shift()) + QUERY_MS;
    this.pool.push(doneAt);
    await sleep(doneAt - now);
  }

  async audit({ customer }) {
    const [quota, slots] = await Promise.all(
      ['soak-quota', 'soak-slots'].map((name) => this.limiters.get(name).peek(customer)),
    );
    return { used: quota.used, slotsHeld: slots.used, degraded: quota.degraded || slots.degraded };
  }

  async state() {
    return {
      slotsInUse: this.limiters.snapshots().find(({ name }) => name === 'soak-slots').slotsInUse,
      openKeys: await this.breakers.get('soak-webhooks').openKeys(),
      shedding: this.shedding.stats(),
    };
  }
}

// Node runs this file as it is, so the decorators are applied by hand.
const limitedBy = (name) => [UseGuards(Throttle), RateLimit(name)];
const unguarded = [SkipRateLimit(), SkipLoadShedding()];
const routes = {
  call: [Post('calls'), ...limitedBy('soak-quota')],
  job: [Get('job'), LoadGroup('jobs'), ...limitedBy('soak-slots')],
  failingJob: [Get('failing-job'), LoadGroup('jobs'), ...limitedBy('soak-slots')],
  stream: [Sse('stream'), LoadGroup('jobs'), ...limitedBy('soak-slots')],
  webhook: [Post('webhooks'), SkipRateLimit()],
  report: [Get('report'), SkipRateLimit(), LoadGroup('reports'), Priority(({ query }) => query.priority)],
  audit: [Get('audit'), ...unguarded],
  state: [Get('state'), ...unguarded],
};
const { prototype } = SoakController;
for (const [name, decorators] of Object.entries(routes)) {
  Query()(prototype, name, 0);
  if (prototype[name].length > 1) RateLimitDecision()(prototype, name, 1);
  Reflect.decorate(decorators, prototype, name, Object.getOwnPropertyDescriptor(prototype, name));
}
for (const [index, token] of [RateLimiters, CircuitBreakers, LoadShedding].entries())
  Inject(token)(SoakController, undefined, index);
Controller('soak')(SoakController);
