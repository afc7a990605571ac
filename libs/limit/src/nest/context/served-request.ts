import { type ArgumentsHost, type ExecutionContext, StreamableFile } from '@nestjs/common';
import type { ServerResponse } from 'node:http';
import { Readable } from 'node:stream';
import { setImmediate } from 'node:timers';
import { isObservable, Observable } from 'rxjs';
import { relay } from '../../context/relayed.js';
import { NO_DEADLINE, RequestContext } from '../../context/request-context.js';
import { LimitException } from '../../exceptions.js';
import type { Runtime } from '../../runtime.js';
import { type Connection, onClosed } from '../transports/connection.js';
import { answerAsGraphql } from '../transports/graphql.js';
import { carrierOf, onResponseEnd, setRetryAfter } from '../transports/http-response.js';
import { http } from '../transports/http.js';
import { clientOf, httpResponseOf, isAwaited, refuse, transportOf } from '../transports/index.js';
import { grpcCallOf } from '../transports/rpc.js';
import type { Caller } from './callers.js';

/** What a handler allows one of its requests. */
export interface Allowance {
  /** From the request's arrival. `Infinity` is no deadline. */
  readonly durationMs: number;
  /** Whether a caller may cut the work short, as for a read. */
  readonly isCancellable: boolean;
}

export const SERVED = Symbol('served');
export type Carrier = { [SERVED]?: ServedRequest };

export const servedOf = (host: ArgumentsHost): ServedRequest | undefined =>
  (carrierOf(host) as Carrier)[SERVED];

/** Keeps the context of one request in step with its response, its handler and its client. */
export class ServedRequest {
  readonly context: RequestContext;
  allowance?: Allowance;
  /** Known from the handler's first guard on. */
  execution?: ExecutionContext;
  private hasLeft = false;
  /** Whether the client gets the reason of an abort in place of the handler's answer. */
  private isInterrupted = false;
  private hasValue = false;
  private stopStandingIn?: () => void;
  /** Present while the handler is at work. */
  private stopAttending?: () => void;

  constructor(
    private readonly runtime: Runtime,
    readonly caller: Caller,
    /** Given for a whole HTTP request, which lasts as long as its response. Any other lasts as long as its handler. */
    private readonly response?: ServerResponse,
  ) {
    this.context = new RequestContext(runtime.clock, caller.isLaterCall, response);
    if (!response) return;
    onResponseEnd(response, (wasAnswered) => (wasAnswered ? this.context.end() : this.leave()));
    response.on('pipe', (source) => surviveAbort(source, this.context));
  }

  /** Once the work `hasStarted` it may have effects, so a stranger's deadline no longer applies to a write. */
  allow(allowance: Allowance, hasStarted = false): void {
    const { durationMs, isCancellable } = (this.allowance = allowance);
    const { arrivedAt, timeoutMs, isStrangers } = this.caller;
    const isCallers = timeoutMs < durationMs && !(hasStarted && isStrangers && !isCancellable);
    const at = arrivedAt + (isCallers ? timeoutMs : durationMs);
    this.context.setDeadline({ at, isStrangers: isCallers && isStrangers });
    if (this.hasLeft) this.leave();
  }

  /** From here on, an HTTP request is answered at its deadline if nothing else does it, as in a slow guard or with `@Res()`. */
  reach(execution: ExecutionContext): void {
    const { response } = this;
    this.execution = execution;
    if (!response || this.hasLeft) return;
    this.stopStandingIn ??= this.context.onAbort((reason) => {
      if (this.isInterrupted) return;
      ignoreLateAnswer(response);
      // What the abort throws goes through the app's own filters, so it comes first.
      setImmediate(() => {
        if (response.headersSent) return;
        if (execution.getType() === 'http') http.report(reason, execution);
        else answerAsGraphql(response, reason);
      });
    });
  }

  /** Turns the request away if it has been given up before its handler. */
  check(): Promise<never> | undefined {
    const exception = this.context.abortReason;
    const refusal = exception && { exception, context: this.execution!, runtime: this.runtime };
    return refusal && Promise.resolve().then(() => refuse(refusal));
  }

  /** Runs the handler, with its interceptors and pipes, in the context. Most give a value, and need no Observable. */
  handle(call: () => Promise<unknown>): Promise<unknown> {
    // A route has passed the request on to the next.
    if (this.stopAttending) return call();
    return new Promise((resolve, reject) => {
      if (!this.attend(reject)) return;
      const answer = (result: unknown): void => {
        if (this.isInterrupted) return closeUnsent(result);
        const isStream = isObservable(result);
        if (isStream) this.stopAttending?.();
        else this.finish();
        resolve(isStream ? this.observe(result) : result);
      };
      this.runtime.requests.run(this.context, call).then(answer, (error) => this.fail(error, reject));
    });
  }

  /** Does the same for work that begins when it is subscribed to. */
  observe(answers: Observable<unknown>): Observable<unknown> {
    return new Observable((client) => {
      const tell = (error: unknown): void => client.error(error);
      if (!this.attend(tell)) return;
      client.add(() => {
        // Nest may hear of a closed connection first, and unsubscribe.
        if (this.connection()?.isClosed) this.leave();
        this.finish();
      });
      const next = (value: unknown): void => {
        if (!this.response) this.context.setDeadline(NO_DEADLINE);
        this.hasValue = true;
        client.next(value);
      };
      return this.runtime.requests.run(this.context, () =>
        answers.subscribe({
          next,
          error: (error) => this.fail(error, tell),
          complete: () => client.complete(),
        }),
      );
    });
  }

  /** Gives whether the work may start. `tell` gets the error for a request that is given up, now or meanwhile. */
  private attend(tell: (error: unknown) => void): boolean {
    const connection = this.connection();
    if (connection?.isClosed) this.leave();
    if (this.check()?.catch(tell)) return false;
    this.allow(this.allowance!, true);
    this.followMessages();
    const stopFollowing = connection && onClosed(connection, () => this.leave());
    const stopListening = this.context.onAbort((reason) => this.interrupt(reason, tell));
    this.stopAttending = () => {
      this.stopAttending = undefined;
      stopFollowing?.();
      stopListening();
    };
    return true;
  }

  /** A gRPC stream's later messages come from its connection, in no request's context. */
  private followMessages(): void {
    const call = this.response ? undefined : grpcCallOf(this.execution!.getArgs());
    if (!call || !('read' in call)) return;
    const emit = call.emit.bind(call);
    call.emit = (...event) => this.runtime.requests.run(this.context, () => emit(...event));
  }

  /** The one whose end cancels the work, where no response tells of that. */
  private connection(): Connection | undefined {
    if (this.response || !this.allowance!.isCancellable) return undefined;
    return clientOf(this.execution!);
  }

  private interrupt(reason: LimitException, tell: (error: unknown) => void): void {
    const [response, execution] = [this.response, this.execution!];
    if (!isAwaited(execution) || (response?.headersSent ?? this.hasValue)) return;
    this.isInterrupted = true;
    this.finish();
    if (response) ignoreLateAnswer(response);
    void Promise.resolve(transportOf(execution).translate(reason, execution.getArgs())).then(tell);
  }

  private fail(error: unknown, tell: (error: unknown) => void): void {
    const execution = this.execution!;
    if (error instanceof LimitException) {
      // Set here, so that it also goes out with the answer of an app's own filter.
      setRetryAfter(httpResponseOf(execution), error);
      // The calling service would get Nest's "Internal server error", and count it.
      if (execution.getType() === 'rpc' && isAwaited(execution)) relay(error);
    }
    if (!this.isInterrupted) tell(error);
    this.finish();
  }

  private finish(): void {
    this.stopAttending?.();
    if (!this.response || this.hasLeft) this.context.end();
  }

  private leave(): void {
    this.hasLeft = true;
    this.stopStandingIn?.();
    if (this.allowance?.isCancellable) this.context.cancel();
  }
}

/** A handler may answer after its request has been given up. Node would throw at it, often where nothing can catch. */
function ignoreLateAnswer(response: ServerResponse): void {
  for (const name of ['setHeader', 'appendHeader', 'removeHeader', 'writeHead'] as const) {
    const method: CallableFunction = response[name];
    response[name] = (...args: unknown[]) =>
      response.headersSent ? response : Reflect.apply(method, response, args);
  }
  response.on('error', () => {});
}

/** An abort fails a body that the handler has fetched. Under a bare `pipe`, any client could end the process by leaving. */
function surviveAbort(source: Readable, context: RequestContext): void {
  // It goes first, while a listener that the app added with `once` can still be counted.
  source.prependListener('error', (error) => {
    if (!context.abortReason && source.listenerCount('error') === 1) throw error;
  });
}

/** An answer that came too late may hold an open file. */
function closeUnsent(result: unknown): void {
  const body = result instanceof StreamableFile ? result.getStream() : result;
  if (body instanceof Readable) body.on('error', () => {}).destroy();
}
