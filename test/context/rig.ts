import { Injectable } from '@nestjs/common';
import { CircuitBreakers, CurrentRequest } from 'nestjs-limit';
import { eventually } from '../support/eventually.js';

export const TIMED_OUT = { statusCode: 504, code: 'CALL_TIMEOUT', message: 'The call timed out' };

/** Lets a test hold a handler where it likes, and see what the handler sees. */
@Injectable()
export class Probe {
  readonly signals: AbortSignal[] = [];
  readonly notes: unknown[] = [];
  private readonly held: (() => void)[] = [];

  constructor(
    readonly request: CurrentRequest,
    readonly breakers: CircuitBreakers,
  ) {}

  /** JSON has no `Infinity`. */
  see() {
    const { remainingMs, priority } = this.request;
    return `${priority} ${remainingMs}`;
  }

  async hold() {
    this.signals.push(this.request.signal);
    await new Promise<void>((resolve) => this.held.push(resolve));
    return this.see();
  }

  isHolding = (count = 1) => eventually(() => this.held.length >= count);

  release() {
    for (const resume of this.held.splice(0)) resume();
  }

  /** `'ran'`, or the code with which a protected call is refused. */
  call = () =>
    this.breakers
      .get('default')
      .execute(() => 'ran')
      .catch(({ code }) => code);
}
