import { type Fields, fieldsOf, neverThrowing } from './error-chain.js';

/** What the language throws at bad code or bad data, and what assertions, validators and token parsers throw. */
const OWN_NAMES =
  /^((Type|Range|Reference|Syntax|URI|Assertion|InvalidCharacter|\$?Zod|Vali|Validation|JsonWebToken|TokenExpired|NotBefore)Error)$/;
/** Node's codes for a bad argument, and zlib's for bad data. */
const OWN_CODES =
  /^(ERR_(INVALID_(ARG|URL|URI|CHAR|HTTP_TOKEN)|OUT_OF_RANGE|ASSERTION|UNESCAPED|BUFFER|ENCODING|UNKNOWN_ENCODING|CRYPTO_|HTTP_INVALID|HTTP_HEADERS_SENT)|Z_(DATA|BUF)_ERROR)/;
/** A file's name may be the client's. A socket's error has no `path`. */
const BAD_PATH = /^E(NOENT|ISDIR|NOTDIR|EXIST|NAMETOOLONG)$/;
/** `fetch` reports the network's trouble as a `TypeError`, and a garbled answer as a `SyntaxError`. */
const FROM_FETCH =
  /^TypeError: (fetch failed|failed to fetch|terminated|network ?(request|error))|at parseJSONFromBytes/i;

const comesFromAfar = ({ cause, status, statusCode, response, $metadata }: Fields): boolean =>
  (cause ?? status ?? statusCode ?? response ?? $metadata) !== undefined;

/**
 * Whether an error shows a fault in a handler's own code, which one client can bring about at will.
 * One that has a cause, a status or a driver's code comes from further away, whatever its class.
 */
export const isOwnFault = neverThrowing(false, (error: unknown): boolean => {
  const { name, code, path, stack } = fieldsOf(error);
  if (comesFromAfar(fieldsOf(error))) return false;
  if (typeof code === 'string' && (OWN_CODES.test(code) || (path && BAD_PATH.test(code)))) return true;
  const hasForeignCode = code !== undefined && name !== 'InvalidCharacterError';
  return !hasForeignCode && OWN_NAMES.test(String(name)) && !FROM_FETCH.test(String(stack));
});

/** The class of an error that the app has defined and thrown itself, and not one of its packages. */
export const ownClassOf = neverThrowing(undefined, (error: unknown): object | undefined => {
  const fields = fieldsOf(error);
  const [thrownAt] = /^ +at .*/m.exec(String(fields.stack)) ?? [];
  if (!thrownAt || /node_modules|\bnode:/.test(thrownAt) || comesFromAfar(fields)) return undefined;
  return fields.constructor.name === 'Error' ? undefined : fields.constructor;
});
