import { setImmediate } from 'node:timers/promises';
import type { BreakerCore } from '../breakers/breaker-core.js';
import type { RunningAttempt } from '../breakers/call/work.js';
import { responseLike } from '../breakers/call/responses.js';
import { DEFAULT_TIMEOUT_MS } from '../config/breaker-schema.js';
import { isStrangers } from '../context/request-context.js';
import { CallTimeoutException } from '../exceptions.js';
import type { Timer } from '../time/timer-heap.js';

/** A body of up to this size is read at once, so that its call ends though the caller looks only at the status. */
const READ_AHEAD_BYTES = 65_536;
/** A body that stalls may well begin with some parts. Only a later one shows that the dependency is alive. */
const FIRST_PARTS_MS = 1000;
const FEED_TYPES = /event-stream|ndjson|jsonl|json-seq|x-mixed-replace/i;

/** A feed may be quiet. No client must open a circuit by leaving one, so then any body of unknown length may be. */
const mayBeQuiet = ({ headers }: Response, reason: unknown): boolean =>
  FEED_TYPES.test(headers.get('content-type') ?? '') ||
  (isStrangers(reason) && !headers.has('content-length'));

/**
 * Makes the attempt last as long as its body, which fails if no byte comes for the breaker's `timeout`. A body that
 * the caller leaves unread for as long ends the attempt, and can still be read.
 */
export async function watchBody(
  response: Response,
  attempt: RunningAttempt,
  breaker: BreakerCore,
): Promise<Response> {
  // No `Response` can be made with a status past 599.
  if (!response.body || response.status > 599) return response;
  const { clock } = breaker.runtime;
  const { timeout = DEFAULT_TIMEOUT_MS } = breaker.settings;
  const [reader, endAttempt, { signal }] = [response.body.getReader(), attempt.extend(), attempt];
  const beganAt = clock.now();
  let heardAt = beganAt;
  let isReading = false;
  let timer: Timer | undefined;
  let onEnded!: () => void;
  const ended = new Promise<void>((resolve) => (onEnded = resolve));

  function end(error?: unknown): void {
    clock.clearTimer(timer);
    // When its caller gives up, a body that was flowing, or waiting for that caller, has done its part.
    const isStalled = isReading && clock.now() - heardAt >= heardAt - beganAt;
    endAttempt(signal.aborted && (!isStalled || mayBeQuiet(response, signal.reason)) ? undefined : error);
    onEnded();
  }

  function fail(body: ReadableStreamDefaultController, error: unknown): void {
    end(error);
    body.error(error);
    reader.cancel(error).catch(() => {});
  }

  async function pull(body: ReadableStreamDefaultController<Uint8Array>): Promise<void> {
    clock.clearTimer(timer);
    if (timeout > 0)
      timer = clock.setTimeLimit(clock.now() + timeout, () =>
        fail(body, new CallTimeoutException(breaker.name)),
      );
    isReading = true;
    const part = await reader.read().catch((error) => fail(body, error));
    isReading = false;
    clock.clearTimer(timer);
    if (!part || part.done) {
      end();
      return body.close();
    }
    heardAt = clock.now();
    if (heardAt - beganAt >= FIRST_PARTS_MS) attempt.onProgress();
    timer = clock.setTimer(clock.now() + (timeout || DEFAULT_TIMEOUT_MS), end);
    body.enqueue(part.value);
  }

  function cancel(reason: unknown): Promise<void> {
    end();
    return reader.cancel(reason);
  }

  // While enough has been read ahead, no read is there to hear of an abort.
  reader.closed.catch(end);
  const size = (part: Uint8Array): number => part.byteLength;
  const body = new ReadableStream({ pull, cancel }, { highWaterMark: READ_AHEAD_BYTES, size });
  // Most bodies come with their headers, and such a call is over by the time that its caller goes on.
  await Promise.race([ended, setImmediate()]);
  return responseLike(response, body);
}
