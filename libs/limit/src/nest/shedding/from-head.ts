/** What a request has before its body is read, on both servers. */
const HEAD = new Set<string | symbol>(
  'headers method url originalUrl path query ip hostname socket get header'.split(' '),
);
const NOTHING = new Set<string | symbol>();

export const UNKNOWN = Symbol('unknown');

/** What an app's function of a request and its context gives, or `UNKNOWN` if it reads more than the request's head. */
export function fromHead(read: CallableFunction, request: object): unknown {
  let isKnown = true;
  const only = (known: Set<string | symbol>): object =>
    new Proxy(request, {
      get(_, name) {
        isKnown &&= known.has(name);
        const value = Reflect.get(request, name);
        return typeof value === 'function' ? value.bind(request) : value;
      },
    });
  try {
    const given = read(only(HEAD), only(NOTHING));
    if (typeof given?.then !== 'function') return isKnown ? given : UNKNOWN;
    given.then(undefined, () => {});
  } catch {
    // The guard calls it again, and warns if it fails there too.
  }
  return UNKNOWN;
}
