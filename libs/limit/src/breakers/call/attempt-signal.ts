import { followSignal } from './follow-signal.js';

/** The signal of one attempt. Its controller is made only if the work reads it, which may be after the abort. */
export class AttemptSignal {
  private controller: AbortController | undefined;
  private abortion: { reason: unknown } | undefined;

  /** It stays joined with the caller's signal after the attempt, as a body may still be read. */
  joinedWith(callers: AbortSignal | undefined): AbortSignal {
    if (!this.controller) {
      this.controller = new AbortController();
      if (this.abortion) this.controller.abort(this.abortion.reason);
      else if (callers) followSignal(callers, this.controller);
    }
    return this.controller.signal;
  }

  abort(reason: unknown): void {
    this.abortion = { reason };
    this.controller?.abort(reason);
  }
}
