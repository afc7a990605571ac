import type { ServerResponse } from 'node:http';
import type { Clock } from '../../time/clock.js';
import type { Timer } from '../../time/timer-heap.js';
import { connectionOf, onResponseEnd } from '../transports/http-response.js';
import type { Release } from './shed-request.js';

/** An async handler outlives its client and then ends the response. One that Nest cancels never does, and gets this long. */
const GRACE_MS = 10_000;

const WATCHER = Symbol('watcher');

interface Watcher {
  readonly write: CallableFunction;
  readonly end: CallableFunction;
  readonly clock: Clock;
  /** Absent once it has been called. */
  release: Release | undefined;
  grace: Timer | undefined;
}

type Watched = ServerResponse & { [WATCHER]: Watcher };

/**
 * Calls `release` when a route gives its response a first value, or ends it. An interceptor could tell too, but any
 * interceptor costs the plainest request about a sixth of its speed. So would closures in place of the functions below.
 */
export function releaseAtFirstValue(response: ServerResponse, clock: Clock, release: Release): void {
  const watched = response as Watched;
  const own = response as Record<'write' | 'end', CallableFunction>;
  watched[WATCHER] = { write: own.write, end: own.end, clock, release, grace: undefined };
  own.write = write;
  own.end = end;
  const { isClosed, underlying } = connectionOf(response);
  if (isClosed || underlying) onResponseEnd(response, onClose.bind(watched));
  else response.on('close', onClose);
}

function write(this: Watched, ...args: unknown[]): unknown {
  // Nest opens a stream of events with an empty line.
  if (args[0] !== '\n') answer(this);
  return Reflect.apply(this[WATCHER].write, this, args);
}

function end(this: Watched, ...args: unknown[]): unknown {
  answer(this);
  return Reflect.apply(this[WATCHER].end, this, args);
}

function answer({ [WATCHER]: watcher, statusCode }: Watched): void {
  const { release, clock, grace } = watcher;
  watcher.release = undefined;
  clock.clearTimer(grace);
  release?.(statusCode < 400 ? 'answered' : 'failed');
}

function onClose(this: Watched): void {
  const watcher = this[WATCHER];
  const { release, clock } = watcher;
  if (release) watcher.grace = clock.setTimer(clock.now() + GRACE_MS, () => release());
}
