import { type Observable, Subject } from 'rxjs';

/** Carries JSON values to every replica, with no promise that they arrive. */
export interface MessageBus {
  /** What any replica, this one included, has sent. */
  readonly messages$: Observable<unknown>;
  send(message: unknown): void;
}

/** Reaches the apps of this process that share it. */
export class MemoryBus implements MessageBus {
  readonly messages$ = new Subject<unknown>();

  send(message: unknown): void {
    this.messages$.next(message);
  }
}
