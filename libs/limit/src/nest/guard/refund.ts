import type { Receipt } from '../../limits/receipt.js';
import { show } from '../../log.js';
import type { Runtime } from '../../runtime.js';
import { type HttpResponse, isCancelled, rawOf } from '../transports/http-response.js';

/** Asks each `refundIf` once the response has gone out. A client that hangs up first gets nothing back. */
export function refundWhenFinished(
  { warnings }: Runtime,
  receipts: readonly Receipt[],
  response: HttpResponse,
): void {
  for (const receipt of receipts) {
    const { refundIf } = receipt.claim.plan.settings;
    if (!refundIf) continue;
    const raw = rawOf(response);
    if (raw.destroyed) return;

    const refund = async (): Promise<void> => {
      try {
        if (!isCancelled(raw) && (await refundIf(response))) await receipt.settle(0);
      } catch {
        warnings.once(
          `The refundIf of the limit ${show(receipt.name)} threw: such requests are not refunded`,
        );
      }
    };
    raw.once('finish', refund).once('close', () => raw.off('finish', refund));
  }
}
