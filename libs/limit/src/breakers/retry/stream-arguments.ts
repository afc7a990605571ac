import { Readable } from 'node:stream';
import { isPlainObject } from '../../config/literal.js';
import { isGetOrHead } from '../../context/wire.js';
import { type Fields, isObject } from '../failures/error-chain.js';

/** Far enough for `upload({ files: [{ stream }] })`. */
const DEEPEST = 4;

const isData = (value: Fields): boolean => Array.isArray(value) || isPlainObject(value);

/** A stream of Node or of the web, a `fetch` request with a body, or a generator. */
export const isStream = (value: Fields): boolean =>
  (typeof value.pipe === 'function' && typeof value.on === 'function') ||
  (typeof value.next === 'function' && (Symbol.iterator in value || Symbol.asyncIterator in value)) ||
  typeof value.getReader === 'function' ||
  typeof value.getWriter === 'function' ||
  (typeof value.arrayBuffer === 'function' && isObject(value.body));

/** A connection, a request with no body or one that a parser has read: a second attempt finds it as the first did. */
const isInert = (stream: Fields): boolean =>
  'remoteAddress' in stream ||
  stream.readableEnded === true ||
  ('httpVersion' in stream && isGetOrHead(stream));

function collect(values: unknown[], depth: number, found: Fields[]): Fields[] {
  for (const value of values) {
    if (!isObject(value) || ArrayBuffer.isView(value)) continue;
    // A class's instance may be a client or a transaction, whose streams deep within are not the call's data.
    const next = isData(value) ? depth + 1 : DEEPEST;
    if (isStream(value)) found.push(value);
    else if (depth < DEEPEST) collect(Object.values(value), next, found);
  }
  return found;
}

/** The streams among a call's arguments, which a second attempt would find spent. */
export const streamsIn = (args: unknown[]): Fields[] =>
  collect(args, 0, []).filter((stream) => !isInert(stream));

/** Where a stream cannot tell, as a generator cannot, it has been touched. */
function isTouched(stream: Fields): boolean {
  if ('headersSent' in stream) return stream.headersSent === true;
  if ('readableFlowing' in stream)
    return stream.readableFlowing !== null || stream.readableDidRead === true || stream.destroyed === true;
  if ('bytesWritten' in stream)
    return Boolean(stream.bytesWritten || stream.writableLength || !stream.writable);
  if ('bodyUsed' in stream) return isTouched(stream.body as Fields);
  return !('getReader' in stream) || stream.locked === true || Readable.isDisturbed(stream as never);
}

/** An attempt that may still be at work could yet read what the next one needs. */
export const canRepeatWith = (streams: Fields[], mayOverlap: boolean): boolean =>
  streams.every((stream) => !mayOverlap && !isTouched(stream));

const READERS = new Set<unknown>(['pipe', 'read', 'next', 'getReader', Symbol.asyncIterator]);

/** Stands in for a stream that would give half of its data or none, as if that were all. To read it throws `error`. */
function sealed(stream: Fields, error: unknown): Fields {
  const refuse = (): never => {
    throw error;
  };
  return new Proxy(stream, {
    get(_, name) {
      const member: unknown = Reflect.get(stream, name);
      if (typeof member !== 'function' || name === 'constructor') return member;
      if (READERS.has(name)) return refuse;
      return (...args: unknown[]) => (args[0] === 'data' ? refuse() : member.apply(stream, args));
    },
  });
}

/** A request that a parser has read is as the fallback expects it. */
const isSpent = (stream: Fields): boolean =>
  isReadable(stream) && !('httpVersion' in stream && isInert(stream)) && isTouched(stream);

/** The arguments for a fallback that follows an attempt. What holds no spent stream is the caller's own. */
export function sealSpentStreams(args: unknown[], error: unknown): unknown[] {
  function seal(value: unknown, depth: number): unknown {
    if (!isObject(value) || ArrayBuffer.isView(value)) return value;
    if (isStream(value)) return isSpent(value) ? sealed(value, error) : value;
    // An instance cannot be copied.
    if (depth === DEEPEST || !isData(value)) return value;
    const changed = Object.entries(value).flatMap(([name, field]) => {
      const safe = seal(field, depth + 1);
      return Object.is(safe, field) ? [] : [[name, safe]];
    });
    if (changed.length === 0) return value;
    return Object.assign(Array.isArray(value) ? [...value] : { ...value }, Object.fromEntries(changed));
  }
  return args.map((arg) => seal(arg, 0));
}

const isReadable = (value: unknown): boolean =>
  isObject(value) && Symbol.asyncIterator in value && isStream(value) && !('remoteAddress' in value);

/** Whether a result is a stream that can be read, or carries one in a field, as a `StreamableFile` does. */
export function holdsStream(result: unknown): boolean {
  if (!isObject(result) || Array.isArray(result) || ArrayBuffer.isView(result)) return false;
  return Symbol.asyncIterator in result || Object.values(result).some(isReadable);
}
