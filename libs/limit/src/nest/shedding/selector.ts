import { isThenable } from '../../maybe-async.js';

/** What a request has before its body is read, on both servers. */
const HEAD = new Set<string | symbol>(
  'headers method url originalUrl path query ip hostname socket get header'.split(' '),
);

/** What a function gives cannot be told from a request's head. */
export const UNKNOWN = Symbol('unknown');

/** An app's function of a request that no guard has seen. If it fails it gives nothing, and the request goes on. */
export class Selector<T> {
  constructor(
    private readonly select: CallableFunction,
    private readonly expected: { readonly text: string; read(given: unknown): T | undefined },
    private readonly warn: (fault: string) => void,
  ) {}

  of(request: unknown, context?: object, onFault = this.warn): T | undefined {
    try {
      const given = this.select(request, context);
      if (given === undefined || given === null) return undefined;
      if (isThenable(given)) {
        given.then(undefined, () => {});
        onFault('is async, but must answer at once');
        return undefined;
      }
      const value = this.expected.read(given);
      if (value === undefined) onFault(`gave something other than ${this.expected.text}`);
      return value;
    } catch {
      onFault('threw. It runs before authentication, so request.user is not set');
    }
  }

  /** It warns of nothing, as the guard will ask again. */
  ofHead(request: object): T | undefined | typeof UNKNOWN {
    let isKnown = true;
    const standIn = (known?: typeof HEAD): object =>
      new Proxy(request, {
        get(_, name) {
          if (!known?.has(name)) isKnown = false;
          const value = Reflect.get(request, name);
          return typeof value === 'function' ? value.bind(request) : value;
        },
      });
    const value = this.of(standIn(HEAD), standIn(), () => (isKnown = false));
    return isKnown ? value : UNKNOWN;
  }
}
