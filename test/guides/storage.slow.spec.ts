import { Logger } from '@nestjs/common';
import { storageConformance } from 'nestjs-limit/testing';
import pg from 'pg';
import { usePostgres } from '../postgres/apps.js';
import { compileSamples, loadSamples } from './samples.js';

const server = usePostgres();
let pool;
let storageOn;
Logger.overrideLogger(false);

describe("the manual's backend", () => {
  beforeAll(async () => {
    await server.query('CREATE TABLE limits (key text PRIMARY KEY, value bytea, expires_at bigint)');
    pool = new pg.Pool({ connectionString: server.url });
    ({ storageOn } = await loadSamples((await compileSamples('docs/storage.md')).slice(0, 1)));
  });
  afterAll(() => pool.end());

  for (const { name, run } of storageConformance((namespace) => storageOn(pool, namespace))) test(name, run);
});
