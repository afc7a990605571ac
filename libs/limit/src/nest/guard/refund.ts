import type { Receipt } from '../../limits/receipt.js';
import { show } from '../../log.js';
import type { Runtime } from '../../runtime.js';
import { type HttpResponse, onResponseEnd } from '../transports/http-response.js';

/** Asks each `refundIf` once the response has gone out. A client that hangs up first gets nothing back. */
export function refundWhenFinished(
  runtime: Runtime,
  receipts: readonly Receipt[],
  response: HttpResponse,
): void {
  for (const receipt of receipts) {
    const { refundIf } = receipt.claim.plan.settings;
    if (!refundIf) continue;

    const refund = async (): Promise<void> => {
      try {
        if (await refundIf(response)) await receipt.settle(0);
      } catch {
        runtime.warnings.once(
          `The refundIf of the limit ${show(receipt.name)} threw: such requests are not refunded`,
        );
      }
    };
    onResponseEnd(response, (wasAnswered) => wasAnswered && runtime.finishBeforeStop(refund()));
  }
}
