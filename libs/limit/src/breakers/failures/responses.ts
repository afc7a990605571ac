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
