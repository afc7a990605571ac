import type { CallHandler, ExecutionContext } from '@nestjs/common';
import type { ServerResponse } from 'node:http';
import { setImmediate } from 'node:timers';
import { Observable } from 'rxjs';
import { relay } from '../../context/relayed.js';
import { type Deadline, NO_DEADLINE, RequestContext } from '../../context/request-context.js';
import { LimitException } from '../../exceptions.js';
import type { Runtime } from '../../runtime.js';
import { type Connection, onClosed } from '../transports/connection.js';
import { onResponseEnd, setRetryAfter } from '../transports/http-response.js';
import { refuse, transportOf } from '../transports/index.js';
import type { Caller } from './callers.js';

/** What a handler allows one of its requests. */
export interface Allowance {
  /** From the request's arrival. `Infinity` is no deadline. */
  readonly durationMs: number;
  /** Whether a caller may cut the work short, as for a read. */
  readonly isCancellable: boolean;
}

/** Keeps the context of one request in step with its response, its handler and its client. */
export class ServedRequest {
  readonly context: RequestContext;
  private isCancellable = false;
  /** The deadline once the handler has started. A stranger's then no longer applies to a write. */
  private lastingDeadline = NO_DEADLINE;
  private isHandling = false;
  private hasLeft = false;
  private stopStandingIn?: () => void;

  constructor(
    private readonly runtime: Runtime,
    readonly caller: Caller,
    /** Given for a whole HTTP request, which lasts as long as its response. Any other lasts as long as its handler. */
    private readonly response?: ServerResponse,
  ) {
    this.context = new RequestContext(runtime.clock, caller.isLaterCall, response);
    if (response) onResponseEnd(response, (wasAnswered) => (wasAnswered ? this.context.end() : this.leave()));
  }

  allow({ durationMs, isCancellable }: Allowance): void {
    const { arrivedAt, timeoutMs, isStrangers } = this.caller;
    const own: Deadline = { at: arrivedAt + durationMs, isStrangers: false };
    const deadline = timeoutMs < durationMs ? { at: arrivedAt + timeoutMs, isStrangers } : own;
    this.isCancellable = isCancellable;
    this.lastingDeadline = deadline.isStrangers && !isCancellable ? own : deadline;
    this.context.setDeadline(deadline);
    if (this.hasLeft) this.leave();
  }

  /** From here on the work may have effects. */
  start(): void {
    this.context.setDeadline(this.lastingDeadline);
  }

  /** Answers an HTTP request at its deadline when nothing else will, as during a slow guard or with `@Res()`. */
  standIn(answer: (timeout: LimitException) => void): void {
    const { response } = this;
    if (!response || this.hasLeft) return;
    this.stopStandingIn ??= this.context.onAbort((reason) => {
      if (this.isHandling) return;
      ignoreLateAnswer(response);
      // What the abort throws goes through the app's own filters, so it comes first.
      setImmediate(() => response.headersSent || answer(reason));
    });
  }

  /** Turns the request away if it has been given up before its handler. */
  check(execution: ExecutionContext): Promise<never> | undefined {
    const exception = this.context.abortReason;
    const refusal = exception && { exception, context: execution, runtime: this.runtime };
    return refusal && Promise.resolve().then(() => refuse(refusal));
  }

  /** Runs the handler in the context. Its client is told of an abort, unless the answer has begun or none is awaited. */
  handle(execution: ExecutionContext, next: CallHandler<unknown>, isAwaited: boolean): Observable<unknown> {
    const { context, response, runtime } = this;
    if (this.isHandling) return next.handle();
    const [transport, args] = [transportOf(execution), execution.getArgs()];

    return new Observable((client) => {
      const fail = (error: unknown): void => client.error(error);
      if (!response && this.isCancellable) client.add(this.follow(execution));
      if (this.check(execution)?.catch(fail)) return;

      let [hasValue, isTold] = [false, false];
      const tell = (reason: LimitException): void => {
        if (!isAwaited || (response?.headersSent ?? hasValue)) return;
        isTold = true;
        if (response) ignoreLateAnswer(response);
        void Promise.resolve(transport.translate(reason, args)).then(fail);
      };
      this.start();
      this.isHandling = true;
      client.add(context.onAbort(tell));
      client.add(() => this.finish());
      const answers = {
        next: (value: unknown): void => {
          if (!response) context.setDeadline(NO_DEADLINE);
          hasValue = true;
          client.next(value);
        },
        error: (error: unknown): void => {
          // Set here, so that it also goes out with the answer of an app's own filter.
          if (error instanceof LimitException) setRetryAfter(transport.response(args), error);
          // The calling service would get Nest's "Internal server error", and count it.
          if (error instanceof LimitException && isAwaited && execution.getType() === 'rpc') relay(error);
          if (!isTold) fail(error);
        },
        complete: (): void => client.complete(),
      };
      return runtime.requests.run(context, () => next.handle().subscribe(answers));
    });
  }

  /** Gives the way to stop. Nest may hear of a closed connection first, and unsubscribe. */
  private follow(execution: ExecutionContext): () => void {
    const connection = (): Connection | undefined => transportOf(execution).connection(execution.getArgs());
    const known = connection();
    const stopListening = known && onClosed(known, () => this.leave());
    return () => {
      stopListening?.();
      if (this.isHandling && connection()?.isClosed) this.leave();
    };
  }

  private finish(): void {
    this.isHandling = false;
    if (!this.response || this.hasLeft) this.context.end();
  }

  private leave(): void {
    this.hasLeft = true;
    this.stopStandingIn?.();
    if (this.isCancellable) this.context.cancel();
  }
}

/** A handler may answer after its request has been given up. Node would throw at it, often where nothing can catch. */
function ignoreLateAnswer(response: ServerResponse): void {
  for (const name of ['setHeader', 'appendHeader', 'removeHeader', 'writeHead'] as const) {
    const method = response[name] as CallableFunction;
    const unlessSent = (...args: unknown[]): unknown =>
      response.headersSent ? response : Reflect.apply(method, response, args);
    Object.assign(response, { [name]: unlessSent });
  }
  response.on('error', () => {});
}
