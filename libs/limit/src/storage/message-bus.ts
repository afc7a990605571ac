import { filter, map, type Observable, Subject } from 'rxjs';

/** Gives this app's answer to a question, as a JSON value. The question may come from another release. */
export type Responder = (question: unknown) => unknown;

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

/**
 * Carries JSON values by topic, with no promise that they arrive. This much reaches the apps of one process that share
 * it, and a shared storage extends it to all replicas.
 */
export class MessageBus {
  private readonly messages = new Subject<{ topic: string; message: unknown }>();
  private readonly responders = new Set<{ topic: string; responder: Responder }>();

  /** What any replica, this one included, sends on a topic. A replica receives a topic only while it listens. */
  listen(topic: string): Observable<unknown> {
    return this.messages.pipe(
      filter((sent) => sent.topic === topic),
      map(({ message }) => message),
    );
  }

  send(topic: string, message: unknown): void {
    this.messages.next({ topic, message });
  }

  /** Answers what any replica asks on a topic. Gives the way to stop. */
  answer(topic: string, responder: Responder): () => void {
    const entry = { topic, responder };
    this.responders.add(entry);
    return () => void this.responders.delete(entry);
  }

  /** Gathers the answers that come within a second. This process's own are always among them. */
  async ask(topic: string, question: unknown): Promise<unknown[]> {
    return this.ownAnswers(topic, question);
  }

  protected ownAnswers(topic: string, question: unknown): unknown[] {
    return [...this.responders]
      .filter((each) => each.topic === topic)
      .map((each) => each.responder(question));
  }
}
