import { Logger } from '@nestjs/common';
import { checkBillsAndSlots } from './model.js';
import { useOnPostgres, useOnRedis } from './storages.js';

Logger.overrideLogger(false);

test.each([
  ['Redis', useOnRedis(), 100],
  ['PostgreSQL', useOnPostgres(), 30],
])(
  'on %s, invoices add up to the calls served, and no slot is held without a holder',
  (_, makeStorage, numRuns) => checkBillsAndSlots(makeStorage, { numRuns, seed: 28 }),
  300_000,
);
