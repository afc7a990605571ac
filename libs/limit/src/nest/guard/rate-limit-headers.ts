import type { HeaderStyle } from '../../config/module-options.js';
import { slidingWindow } from '../../limits/algorithms/sliding-window.js';
import type { Receipt } from '../../limits/receipt.js';
import { type HttpResponse, setHeader } from '../transports/http-response.js';

type HeaderWriter = (response: HttpResponse, receipts: readonly Receipt[]) => void;

/** A structured field's integer has at most fifteen digits. */
const integer = (number: number): number => Math.min(Math.floor(number), 1e15 - 1);
const seconds = (milliseconds: number): number => integer(Math.ceil(milliseconds / 1000));

const isForSlots = ({ outcome }: Receipt): boolean => outcome.rule.algorithm.isHeld === true;

/** Of two with as little left, the one that holds the client up for longer. Slots give way to a rate, unless they refuse. */
function tighter(a: Receipt, b: Receipt): Receipt {
  const yields = (receipt: Receipt): number => Number(receipt.allowed && isForSlots(receipt));
  return (yields(b) - yields(a) || b.remaining - a.remaining || a.outcome.delayMs - b.outcome.delayMs) < 0
    ? b
    : a;
}

/** A structured field's string: printable ASCII in quotes. Anything else is percent-encoded. */
const quote = (name: string): string =>
  JSON.stringify(name.replace(/[^ -~]+/g, (text) => Buffer.from(text).toString('hex').replace(/../g, '%$&')));

/** The window is whole seconds, and long enough to hold a permit. */
function policyOf(receipt: Receipt): string {
  const { rule, period } = receipt.outcome;
  if (isForSlots(receipt)) return `q=${integer(rule.limit)};qu="concurrent-requests"`;
  const periodMs = period ? period.endsAt - period.startsAt : rule.periodMs;
  const window = seconds(periodMs / Math.min(rule.count, 1));
  return `q=${rule.limit === 0 ? 0 : integer((rule.count * window * 1000) / periodMs + 1e-9)};w=${window}`;
}

/** Milliseconds until there is more, but never so few that spending what is left in that time would outrun the rate. */
function windowOf({ outcome, allowed, remaining, waitedMs, resetAfterMs }: Receipt): number {
  const { rule } = outcome;
  const moreInMs = allowed ? rule.algorithm.delay(outcome, rule, remaining + 1) - waitedMs : outcome.delayMs;
  const untilMoreMs = moreInMs < Infinity ? Math.max(0, moreInMs) : resetAfterMs;
  const isSmooth = rule.algorithm.reservesTurns || rule.algorithm === slidingWindow || untilMoreMs === 0;
  return isSmooth
    ? Math.max(untilMoreMs, ((remaining * rule.periodMs) / rule.count) * (1 - 1e-12))
    : untilMoreMs;
}

/** The drafts differ only in what they call the permits left and their window. */
const draft =
  (left: string, window: string): HeaderWriter =>
  (response, receipts) => {
    const list = (parameters: (receipt: Receipt) => string): string =>
      receipts.map((receipt) => `${quote(receipt.name)};${parameters(receipt)}`).join(', ');
    const balanceOf = (receipt: Receipt): string =>
      `${left}=${integer(receipt.remaining)}${isForSlots(receipt) ? '' : `;${window}=${seconds(windowOf(receipt))}`}`;
    setHeader(response, 'ratelimit-policy', list(policyOf));
    setHeader(response, 'ratelimit', list(balanceOf));
  };

const WRITERS: Record<HeaderStyle, HeaderWriter> = {
  'x-ratelimit'(response, receipts) {
    const { limit, remaining, resetAfterMs } = receipts.reduce(tighter);
    setHeader(response, 'x-ratelimit-limit', String(integer(limit)));
    setHeader(response, 'x-ratelimit-remaining', String(integer(remaining)));
    setHeader(response, 'x-ratelimit-reset', String(seconds(resetAfterMs)));
  },
  'draft-10': draft('r', 't'),
  'draft-12': draft('a', 'w'),
};

/** A dry run is not shown. A key with no limit has no balance, nor has a limit that admits everyone in an outage. */
const isShown = ({ claim, limit, outcome }: Receipt): boolean =>
  claim.plan.isEnforced && limit < Infinity && outcome.source !== 'policy';

export function writeHeaders(
  response: HttpResponse,
  receipts: readonly Receipt[],
  styles: readonly HeaderStyle[],
): void {
  const shown = receipts.every(isShown) ? receipts : receipts.filter(isShown);
  if (shown.length > 0) for (const style of styles) WRITERS[style](response, shown);
}
