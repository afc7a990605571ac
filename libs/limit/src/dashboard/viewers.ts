import { Injectable } from '@nestjs/common';
import { onResponseEnd } from '../nest/transports/http-response.js';
import { Runtime } from '../runtime.js';
import { Feed } from './feed.js';
import { begin, type HttpRequest, type HttpResponse } from './http.js';

/** A viewer that takes no view for this many seconds is cut off. Its page, if it lives, connects again. */
const MOST_MISSED = 30;
/** A stream ends after this long, so that a viewer who has lost the right to it meets the guards again. */
const LIFETIME_MS = 50_000;
/** Tells the page that the end is no fault. */
const RENEW = 'event: renew\ndata:\n\n';

/** What one registration of the dashboard lets its page do. */
export interface PageOptions {
  readonly readOnly: boolean;
  readonly showKeys: boolean;
}

/** Streams the feed to each open page, as server-sent events. */
@Injectable()
export class Viewers {
  constructor(
    private readonly runtime: Runtime,
    private readonly feed: Feed,
  ) {}

  add(request: HttpRequest, response: HttpResponse, page: PageOptions): void {
    const stream = begin(response, 200, 'text/event-stream');
    // The viewer may have left while the guards ran.
    if (request.method === 'HEAD' || stream.destroyed) return void stream.end();
    stream.write(': connected\n\n');

    const { clock } = this.runtime;
    const endsAt = clock.now() + LIFETIME_MS;
    let isBehind = false;
    let missed = 0;
    stream.on('drain', () => (isBehind = false));
    const cutOff = (): void => {
      subscription.unsubscribe();
      stream.destroy();
    };
    const subscription = this.feed.views$.subscribe({
      next: (view) => {
        if (stream.writableEnded) return cutOff();
        // Each view is complete, so a viewer who has not taken the last one loses nothing by skipping this one.
        missed = isBehind ? missed + 1 : 0;
        if (!isBehind) isBehind = !stream.write(`data: ${JSON.stringify({ ...page, ...view })}\n\n`);
        if (missed >= MOST_MISSED) cutOff();
        else if (clock.now() >= endsAt) stream.end(RENEW);
      },
      // `end` would wait for a slow viewer, and the server's `close` with it.
      complete: () => stream.destroy(),
    });
    onResponseEnd(stream, () => subscription.unsubscribe());
  }
}
