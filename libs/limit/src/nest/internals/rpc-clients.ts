// Nest's clients deliver every answer in the async context of whichever call opened their connection. If that request
// was given up, the operators of all later ones would find it so.
import { Observable } from 'rxjs';
import { boundToContext } from '../../context/requests.js';
import { wrap } from './missing.js';

type Answers = Observable<unknown>;
type Method = (...args: unknown[]) => Answers;

const CONSEQUENCE = "an operator on a client's answer may get another request's deadline";

const inSubscribersContext = (answers: Answers): Answers =>
  new Observable((subscriber) => answers.subscribe(boundToContext(subscriber)));

/** Makes each `ClientProxy` and gRPC service of the process answer in its subscriber's async context. */
export async function keepContextOverClients(): Promise<void> {
  // The package is optional.
  const nest = await import('@nestjs/microservices').catch(() => undefined);
  if (!nest) return;
  wrap<Answers>(nest.ClientProxy, 'send', CONSEQUENCE, (_, __, send) => inSubscribersContext(send()));
  wrap<Method>(nest.ClientGrpcProxy, 'createServiceMethod', CONSEQUENCE, (_, __, create) => {
    const method = create();
    return (...args) => inSubscribersContext(method(...args));
  });
}
