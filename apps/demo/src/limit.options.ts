import type { LimitModuleOptions, LimitRequest } from 'nestjs-limit';
import { RedisStorage } from 'nestjs-limit/redis';
import type { PlansService } from './plans.service.js';

const account = ({ params }: LimitRequest): string => params.account;

/** Figures small enough to reach by hand. NODE_ENV=production raises them, and shares them through Redis. */
export const limitOptions: LimitModuleOptions = {
  loadShedding: true,
  propagation: true,
  limits: {
    default: { rate: '20/s' },
    checkout: { rate: '5/s', burst: 20, trackKeys: true },
    quotes: { rate: '3/min', trackKeys: true },
    carrier: { algorithm: 'leaky-bucket', rate: '10/s', burst: 3, queue: 5 },
    tracking: { maxConcurrent: 2, key: account },
  },
  breakers: {
    default: { timeout: '1s' },
    payments: { minimumCalls: 3, openFor: '3s' },
    inventory: { slowCall: '1s', timeout: '5s' },
    carrier: { maxConcurrent: 10 },
    pricing: { internal: true, timeout: '5s' },
  },
  environments: {
    production: {
      storage: new RedisStorage(process.env.REDIS_URL, { namespace: 'orders' }),
      trustProxy: 1,
      limits: {
        default: { rate: '100/s', burst: 200 },
        quotes: { algorithm: 'sliding-window', rate: '30/10s' },
      },
      breakers: { payments: { minimumCalls: 20, openFor: '5s' } },
    },
  },
};

/** Adds each account's monthly quota. One with no plan gets a single export. */
export function withPlans(plans: PlansService): LimitModuleOptions {
  const lookup = async (id: string) => {
    const plan = await plans.of(id);
    return plan && { rate: `${plan.exports}/month`, anchor: plan.billedFrom };
  };
  const quota = { rate: '1/month', key: account, lookup, trackKeys: true };
  return { ...limitOptions, limits: { ...limitOptions.limits, exports: quota } };
}
