import { Logger } from '@nestjs/common';
import { SharedStorage } from 'nestjs-limit/storage';
import { mapBackend } from './map-backend.js';
import { checkBillsAndSlots } from './model.js';

Logger.overrideLogger(false);

test('on the layers, invoices add up to the calls served, and no slot is held without a holder', async () => {
  const backend = mapBackend();
  const makeStorage = (testClock, namespace) =>
    Object.assign(new SharedStorage(backend, { namespace, timeout: '20s' }), { testClock });
  await checkBillsAndSlots(makeStorage, { numRuns: Number(process.env.MODEL_RUNS ?? 60) });
}, 300_000);
