import type { ServerResponse } from 'node:http';
import type { Clock } from '../../time/clock.js';
import type { Timer } from '../../time/timer-heap.js';
import { onResponseEnd } from '../transports/http-response.js';
import type { Release } from './shed-request.js';

/** The timer keeps a closed request in memory, so even a long poll's is short. */
const LONGEST_GRACE_MS = 10_000;

/**
 * Calls `release` when a route gives its response a first value, or ends it. An interceptor could tell too,
 * but any interceptor costs the plainest request about a sixth of its speed.
 */
export function releaseAtFirstValue(response: ServerResponse, clock: Clock, release: Release): void {
  const write = response.write.bind(response);
  const end = response.end.bind(response);
  const began = clock.now();
  let isAnswered = false;
  let grace: Timer | undefined;

  response.write = ((...args: Parameters<typeof write>) => {
    // Nest opens a stream of events with an empty line.
    if (args[0] !== '\n') answer();
    return write(...args);
  }) as typeof write;

  response.end = ((...args: Parameters<typeof end>) => {
    answer();
    return end(...args);
  }) as typeof end;

  // An async handler outlives its client and then ends the response. One that Nest cancels never does,
  // so a handler gets as long again as it has had.
  onResponseEnd(response, () => {
    const now = clock.now();
    if (!isAnswered) grace = clock.setTimer(now + Math.min(now - began, LONGEST_GRACE_MS), () => release());
  });

  function answer(): void {
    isAnswered = true;
    clock.clearTimer(grace);
    release(response.statusCode < 400 ? 'answered' : 'failed');
  }
}
