import type { IncomingMessage } from 'node:http';
import { isSignal } from '../../breakers/execute-options.js';
import { errorChain, fieldsOf, neverThrowing } from '../../breakers/failures/error-chain.js';
import { isTimeout, markImpatience } from '../../breakers/failures/judge.js';
import { LEFT_EARLY, TIMEOUT, uncounted, type Verdict } from '../../breakers/failures/verdict.js';
import { isGetOrHead } from '../../context/wire.js';

/** Node's own request, if this is one or Fastify's around one, and it may have a body. A client's response has no method. */
function uploadOf(arg: unknown): IncomingMessage | undefined {
  const raw = fieldsOf(fieldsOf(arg).raw ?? arg);
  const isRequest = typeof raw.pipe === 'function' && typeof raw.method === 'string' && 'httpVersion' in raw;
  return isRequest && !isGetOrHead(raw) ? (raw as never) : undefined;
}

/** A pipeline that fails at its other end destroys the request too, but with that end's error. */
function hasHungUp(upload: IncomingMessage, error: unknown): boolean {
  if (upload.httpVersionMajor === 2) return upload.aborted && upload.readableDidRead;
  const { errored, complete, readableDidRead, readableEnded } = upload;
  if (errored?.message !== 'aborted' || readableEnded) return false;
  return !complete || readableDidRead || errorChain(error).includes(errored as never);
}

/** All that has arrived has been read, and more is due. */
const awaitsClient = (upload: IncomingMessage): boolean =>
  !upload.complete && upload.readableLength === 0 && upload.readableFlowing !== null;

/**
 * For an error or a timeout that the client brought about, as the work's arguments show: it hung up or dawdled in an
 * upload, cancelled its gRPC call, or aborted a signal that the work passed on.
 */
export const verdictOnClient = neverThrowing(
  undefined,
  (args: readonly unknown[], error: unknown): Verdict | undefined => {
    for (const arg of args) {
      const upload = uploadOf(arg);
      if (upload && hasHungUp(upload, error)) return LEFT_EARLY;
      if (upload && isTimeout(error) && awaitsClient(upload)) return uncounted(TIMEOUT);
      const { getPeer, cancelled, read } = fieldsOf(arg);
      if (typeof getPeer === 'function' && cancelled && read) return LEFT_EARLY;
      if (!isSignal(arg) || !arg.aborted) continue;
      if (!isTimeout(arg.reason)) return isAbort(error, arg.reason) ? LEFT_EARLY : undefined;
      if (isAbort(error, arg.reason)) markImpatience(error as object);
    }
    return undefined;
  },
);

const ABORTS = /^(AbortError|ABORT_ERR|ERR_CANCELED|ERR_STREAM_(PREMATURE_CLOSE|UNABLE_TO_PIPE|DESTROYED))$/;

/** Whether work failed because it was told to stop, or because the stream that it wrote to was closed. */
export const isAbort = (error: unknown, reason?: unknown): boolean =>
  errorChain(error).some(
    (link) => link === reason || [link.name, link.code].some((id) => ABORTS.test(String(id))),
  );
