import { promisify } from 'node:util';
import pg from 'pg';
import { PostgresStorage } from '../../../dist/esm/postgres/index.js';
import { contend, flexible, HOUR, ours } from './limiter.js';

const limiters = {
  // On a busy machine a slow answer must not turn into a local decision.
  'nestjs-limit': ({ limit, postgresUrl }) =>
    ours(limit, new PostgresStorage(postgresUrl, { namespace: `bench-${process.pid}`, timeout: '10s' })),

  async 'rate-limiter-flexible'({ limit, postgresUrl, poolSize }) {
    const { RateLimiterPostgres } = await import('rate-limiter-flexible');
    const settings = {
      storeClient: new pg.Pool({ connectionString: postgresUrl, max: poolSize }),
      storeType: 'pool',
      tableName: `flexible_${process.pid}`,
      points: limit,
      duration: HOUR / 1000,
      keyPrefix: '',
    };
    let limiter;
    await promisify((ready) => (limiter = new RateLimiterPostgres(settings, ready)))();
    return flexible(limiter);
  },
};

export const start = async (name, load) => contend(await limiters[name](load), load);
