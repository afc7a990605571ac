import { bodyOfHead, relayedFrom } from '../../context/relayed.js';
import { isDependencyFault } from '../failures/failures.js';
import { holdsStream } from '../retry/stream-arguments.js';
import type { Share } from '../wrappers/results.js';
import type { Call } from './call.js';

const STATUSES_OF_EXCEPTIONS = [429, 503, 504];
export const LONGEST_EXCEPTION_BYTES = 1024;
const copiers = new WeakMap<Response, () => Response>();

/** A `fetch` response, of any implementation. */
export const isResponse = (value: unknown): value is Response =>
  typeof (value as Response | undefined)?.arrayBuffer === 'function' &&
  typeof (value as Response).ok === 'boolean';

/** The default for `isFailureResult`: a response whose status would be a failure if it were thrown. */
export const isFailedResponse = (value: unknown): boolean =>
  isResponse(value) &&
  value.status >= 400 &&
  isDependencyFault({ status: value.status, headers: value.headers });

/** Frees the connection of a response that nobody will read. */
export function cancelBody({ body }: Response): void {
  body?.cancel?.().catch(() => {});
}

/** A response that differs from `model` in its body alone. Its constructor cannot set some fields, and refuses others. */
export function responseLike(model: Response, body: ArrayBuffer | ReadableStream | null): Response {
  const { status, headers, statusText, url, redirected, type } = model;
  const dress = (bare: Response): Response => {
    const clone = (): Response => dress(Object.getPrototypeOf(bare).clone.call(bare));
    const fields = Object.entries({ statusText, url, redirected, type, clone });
    return Object.defineProperties(
      bare,
      Object.fromEntries(fields.map(([name, value]) => [name, { value, configurable: true }])),
    );
  };
  return dress(new (model.constructor as typeof Response)(body, { status, headers: [...headers] }));
}

const mayBeException = ({ breaker }: Call, { status }: Response): boolean =>
  breaker.settings.internal && STATUSES_OF_EXCEPTIONS.includes(status);

/** A body may hold another service's exception. And it can be read only once, though it may go to several callers. */
export const mustRead = (call: Call, response: Response): boolean =>
  call.resultKey !== undefined || mayBeException(call, response);

/** Throws the exception that a response stands for, or gives a response that its caller can read. */
export async function read(call: Call, response: Response): Promise<Response> {
  if (mayBeException(call, response)) {
    const body = response.body
      ? await smallJsonOf(response)
      : bodyOfHead(response.headers.get('retry-after'));
    const exception = relayedFrom(body, call.breaker.name, response.status);
    if (exception) throw exception;
  }
  if (call.resultKey === undefined) return response;
  // `clone()` would keep a chain of streams, which any one reader can break.
  const body = response.body && (await response.arrayBuffer());
  function copy(): Response {
    const made = responseLike(response, body);
    copiers.set(made, copy);
    return made;
  }
  copiers.set(response, copy);
  return copy();
}

/** `undefined` for a stream, which only one caller can read. */
export function shareOf({ work: { copy } }: Call, value: unknown): Share | undefined {
  if (isResponse(value)) return copiers.get(value);
  if (holdsStream(value)) return undefined;
  const kept = copy ? copy(value) : value;
  return copy ? () => copy(kept) : () => kept;
}

/** The body as JSON, if it is as short as one of the library's exceptions. The response can still be read. */
async function smallJsonOf(response: Response): Promise<unknown> {
  const isJson = !response.bodyUsed && response.headers.get('content-type')?.includes('json');
  const reader = isJson && response.body?.getReader && response.clone().body!.getReader();
  if (!reader) return undefined;
  let bytes = Buffer.alloc(0);
  for (let part = await reader.read(); !part.done; part = await reader.read()) {
    bytes = Buffer.concat([bytes, part.value]);
    if (bytes.length > LONGEST_EXCEPTION_BYTES) return void reader.cancel().catch(() => {});
  }
  return new Response(bytes).json().catch(() => undefined);
}
