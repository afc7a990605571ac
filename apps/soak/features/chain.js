// The shop asks a second Nest service for prices. One item is asked for far too often, and strangers will not wait.
import { anyClient } from '../../fleet/traffic.js';
import { largest, length, number, seconds } from '../spans.js';

const [PATIENT_MS, HASTY_MS] = [1800, 100];
/** Well short of the handler's own deadline of two seconds. */
const GIVEN_UP_WITHIN_MS = 1500;

/** Each request has a new address, so the shop's own limit refuses none. The pricing service allows two calls an item. */
export function chainStreams(random) {
  let items = 0;
  const client = anyClient(random);
  const within = (ms) => ({ 'x-request-timeout-ms': ms });
  return [
    { caller: 'patient', path: () => `/prices/cup-${items++}`, headers: within(PATIENT_MS), perSecond: 3 },
    { caller: 'greedy', path: () => '/prices/teapot', mayGet: [429], perSecond: 12 },
    {
      caller: 'hasty',
      path: () => `/prices/antique-${items++}`,
      headers: within(HASTY_MS),
      mayGet: [504],
      perSecond: 9,
    },
  ].map((stream) => ({ ...stream, route: `GET /prices/:item (${stream.caller})`, client }));
}

/** Refusals and deadlines cross as they are, and neither opens the circuit. Other errors fail the check of answers. */
export function checkChain({ requests, openings }) {
  const answers = (caller, status) =>
    requests.filter((each) => each.stream.caller === caller && each.status === status);
  const [priced, refused, givenUp] = [answers('patient', 200), answers('greedy', 429), answers('hasty', 504)];
  const problems = [];
  const report = ({ from, replica }, what) => problems.push(`${seconds(from)}: on ${replica}, ${what}`);

  for (const each of priced) {
    const { timeLeftMs } = JSON.parse(each.body);
    if (!(timeLeftMs > 0 && timeLeftMs <= PATIENT_MS))
      report(each, `a deadline of ${PATIENT_MS} ms did not reach the pricing service: ${each.body}`);
  }
  for (const each of refused)
    if (!(each.body.includes('RATE_LIMITED') && each.retryAfter > 0))
      report(each, `a refusal lost its code or its Retry-After: ${each.body}`);
  for (const each of givenUp)
    if (!(each.body.includes('CALL_TIMEOUT') && length(each) < GIVEN_UP_WITHIN_MS))
      report(each, `a deadline of ${HASTY_MS} ms ended after ${seconds(length(each))}: ${each.body}`);
  for (const { at, replica } of openings.filter(({ partner }) => partner === 'pricing'))
    report({ from: at, replica }, 'the circuit of a healthy pricing service opened');
  for (const [what, all] of Object.entries({ price: priced, refusal: refused, deadline: givenUp }))
    if (all.length === 0) problems.push(`No ${what} came through the chain`);

  return {
    figures: {
      'Through the chain: prices / refusals / deadlines': [priced, refused, givenUp]
        .map((all) => number(all.length))
        .join(' / '),
      [`Longest answer to a deadline of ${HASTY_MS} ms`]: seconds(largest(givenUp.map(length))),
    },
    problems,
  };
}
