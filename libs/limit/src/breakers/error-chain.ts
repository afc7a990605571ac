/** The fields of a thrown or returned object. It comes from any package, so nothing about it is certain. */
export type Fields = Readonly<Record<string, unknown>>;

/** Where wrappers keep the original: the language, TypeORM, Sequelize, and GraphQL and SQL Server. */
const WRAPPED_IN = ['cause', 'driverError', 'original', 'originalError'];
/** Ends a circle of causes. */
const LONGEST_CHAIN = 8;
const NO_FIELDS: Fields = {};

export const isObject = (value: unknown): value is Fields => typeof value === 'object' && value !== null;

export const fieldsOf = (value: unknown): Fields => (isObject(value) ? value : NO_FIELDS);

/** An error and those that it wraps, outermost first. */
export function errorChain(error: unknown): Fields[] {
  const chain: Fields[] = [];
  for (let link = error; isObject(link) && chain.length < LONGEST_CHAIN; link = wrappedBy(link))
    chain.push(link);
  return chain;
}

function wrappedBy(error: Fields): unknown {
  // An `RpcException` or a `WsException`. Neither package need be installed, so they are known by their shape.
  if (typeof error.getError === 'function') return error.getError();
  return WRAPPED_IN.map((field) => error[field]).find(isObject);
}
