import { ownCopy } from '../../storage/stored-key.js';
import { errorChain, type Fields, fieldsOf, isObject } from './error-chain.js';

const LONGEST_TEXT = 200;

/** The little that is kept of a failure where thousands are held: an error can keep a whole request alive. */
export interface FailureSummary extends Error {
  code?: string | number;
  status?: number;
}

const bounded = (text: string): string => ownCopy(text.slice(0, LONGEST_TEXT));
const textOf = (value: unknown): string | undefined =>
  typeof value === 'string' ? bounded(value) : undefined;

const statusOf = ({ status, statusCode, response, $metadata }: Fields): unknown[] => [
  status,
  statusCode,
  fieldsOf(response).status,
  fieldsOf($metadata).httpStatusCode,
];

/** An error with the name, message, code and status of what was thrown or returned, and no stack. Never throws. */
export function summarize(failure: unknown): FailureSummary {
  // A stack trace would cost more than the rest, and would hold on to the objects of its frames.
  const { stackTraceLimit } = Error;
  Error.stackTraceLimit = 0;
  const summary: FailureSummary = new Error(isObject(failure) ? '' : bounded(String(failure)));
  Error.stackTraceLimit = stackTraceLimit;
  try {
    const { name, message, statusText } = fieldsOf(failure);
    const chain = errorChain(failure);
    const code = chain
      .map((link) => link.code)
      .find((code) => typeof code === 'string' || typeof code === 'number');
    const status = chain.flatMap(statusOf).find((status) => typeof status === 'number');
    summary.name = textOf(name) ?? summary.name;
    summary.message = textOf(message) ?? textOf(statusText) ?? summary.message;
    if (code !== undefined) summary.code = textOf(code) ?? code;
    if (status !== undefined) summary.status = status;
  } catch {
    // A getter of the failure threw. The call must still end with its own error.
  }
  return summary;
}
