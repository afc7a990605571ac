import { filter, map, type Observable, Subject } from 'rxjs';

/** Gives this app's answer to a question, as a JSON value. The question may come from another release. */
export type Responder = (question: unknown) => unknown;

/** Carries JSON values between replicas by topic, with no promise that they arrive. */
export interface MessageBus {
  /** What any replica, this one included, sends on a topic. A replica receives a topic only while it listens. */
  listen(topic: string): Observable<unknown>;
  send(topic: string, message: unknown): void;
  /** Answers what any replica asks on a topic. Gives the way to stop. */
  answer(topic: string, responder: Responder): () => void;
  /** Gathers the answers that come within a second. This process's own are always among them. */
  ask(topic: string, question: unknown): Promise<unknown[]>;
}

/** JSON has no Infinity, but the readers of options take it as text. */
export const toJson = (value: unknown): string =>
  JSON.stringify(value, (_, field) => (field === Infinity ? 'Infinity' : field));

/** `undefined` for what is not JSON. */
export function fromJson(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}

/** The responders of this process. */
export class Responders {
  private readonly all = new Set<{ topic: string; responder: Responder }>();

  add(topic: string, responder: Responder): () => void {
    const entry = { topic, responder };
    this.all.add(entry);
    return () => void this.all.delete(entry);
  }

  answersTo(topic: string, question: unknown): unknown[] {
    return [...this.all].filter((entry) => entry.topic === topic).map(({ responder }) => responder(question));
  }
}

/** Reaches the apps of this process that share it. */
export class MemoryBus implements MessageBus {
  private readonly messages = new Subject<{ topic: string; message: unknown }>();
  private readonly responders = new Responders();

  listen(topic: string): Observable<unknown> {
    return this.messages.pipe(
      filter((sent) => sent.topic === topic),
      map(({ message }) => message),
    );
  }

  send(topic: string, message: unknown): void {
    this.messages.next({ topic, message });
  }

  answer(topic: string, responder: Responder): () => void {
    return this.responders.add(topic, responder);
  }

  async ask(topic: string, question: unknown): Promise<unknown[]> {
    return this.responders.answersTo(topic, question);
  }
}
