import { isPlainObject } from '../../config/literal.js';

/** The fields of a thrown or returned object. It comes from any package, so nothing about it is certain. */
export type Fields = Readonly<Record<string, unknown>>;

/** Where wrappers keep the original: the language, TypeORM, Sequelize, and GraphQL and SQL Server. */
const WRAPPED_IN = ['cause', 'driverError', 'original', 'originalError'];
/** Ends a circle of causes. */
const LONGEST_CHAIN = 8;
const NO_FIELDS: Fields = {};

export const isObject = (value: unknown): value is Fields => typeof value === 'object' && value !== null;

export const fieldsOf = (value: unknown): Fields => (isObject(value) ? value : NO_FIELDS);

/** `instanceof` would miss an error of another realm, as Node's own are under Jest. */
export const isError = (value: Fields): boolean => typeof value.stack === 'string' && !isPlainObject(value);

/** For a look into such an object, whose getters may throw: the call must still end with its own error. */
export function neverThrowing<Args extends unknown[], T>(otherwise: NoInfer<T>, look: (...args: Args) => T) {
  return (...args: Args): T => {
    try {
      return look(...args);
    } catch {
      return otherwise;
    }
  };
}

/** An error and those that it wraps, outermost first. */
export function errorChain(error: unknown): Fields[] {
  const chain: Fields[] = [];
  for (let link = error; isObject(link) && chain.length < LONGEST_CHAIN; link = wrappedBy(link))
    chain.push(link);
  return chain;
}

function wrappedBy(error: Fields): unknown {
  // An `RpcException` or a `WsException`. Neither package need be installed, so they are known by their shape.
  const payload: unknown = typeof error.getError === 'function' ? error.getError() : undefined;
  const fromPrisma = fieldsOf(error.meta).driverAdapterError;
  return [payload, fromPrisma, ...WRAPPED_IN.map((field) => error[field])].find(isObject);
}

/** In turn: those of fetch and most SDKs, of axios and its like, of the AWS SDK and the AI SDK, and gRPC's trailers. */
export function headersOf({ headers, response, $response, responseHeaders, metadata }: Fields): Fields[] {
  return [headers, fieldsOf(response).headers, fieldsOf($response).headers, responseHeaders, metadata].filter(
    isObject,
  );
}

/** The first value of a header, from a plain object or from anything with `get`. */
export function header(headers: Fields, name: string): unknown {
  const value: unknown =
    typeof headers.get === 'function'
      ? headers.get(name)
      : Object.entries(headers).find(([key]) => key.toLowerCase() === name)?.[1];
  const first: unknown = Array.isArray(value) ? value[0] : value;
  // A header that was sent twice arrives joined by a comma and a space.
  return typeof first === 'string' ? first.replace(/(?<=\d), .*/, '').trim() : first;
}
