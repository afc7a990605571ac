import type { ExecutionContext } from '@nestjs/common';
import type { Receipt } from '../limits/receipt.js';
import { carrierOf } from './transports/http-response.js';

/** What a request's guards have charged to calendar windows. It is owed only if the handler starts. */
interface Bill {
  readonly receipts: Receipt[];
  state: 'open' | 'refunded' | 'owed';
}

const bills = new WeakMap<object, Bill>();

export const hasBill = (context: ExecutionContext): boolean => bills.has(carrierOf(context));

export function addToBill(context: ExecutionContext, receipt: Receipt): void {
  const request = carrierOf(context);
  const bill = bills.get(request);
  if (bill?.state === 'open') bill.receipts.push(receipt);
  else bills.set(request, { receipts: [receipt], state: 'open' });
}

/** For a request that the library turns away or drops for good, before its handler has started. */
export function refundBill(context: ExecutionContext): void {
  const bill = bills.get(carrierOf(context));
  if (bill?.state !== 'open') return;
  bill.state = 'refunded';
  for (const receipt of bill.receipts) receipt.giveUp();
}

/** For a request that is let through towards its handler. An interceptor of the app may be retrying after a refusal. */
export function reopenBill(context: ExecutionContext): void {
  const bill = bills.get(carrierOf(context));
  if (bill?.state !== 'refunded') return;
  bill.state = 'open';
  for (const receipt of bill.receipts) receipt.chargeAgain();
}

/** For a request that was let through, and not turned away further on. No refusal of a retry refunds it then. */
export function confirmBill(context: ExecutionContext): void {
  const bill = bills.get(carrierOf(context));
  if (bill?.state === 'open') bill.state = 'owed';
}

/** For a request whose handler has begun or answered, even if it had been given up. */
export function oweBill(context: ExecutionContext): void {
  reopenBill(context);
  confirmBill(context);
}
