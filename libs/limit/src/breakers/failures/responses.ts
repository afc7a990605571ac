import { isDependencyFault } from './failures.js';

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
