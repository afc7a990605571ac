import { Logger, type LoggerService } from '@nestjs/common';
import { createHash } from 'node:crypto';
import { inspect } from 'node:util';

type Log = Record<'log' | 'warn' | 'error', (line: string) => void>;

/** A broken logger leaves nowhere to say so, and a request or a timer must not fail with it. */
function harmless(logger: LoggerService | undefined): Log {
  function writer(level: keyof Log) {
    const write = async (parts: [string]): Promise<unknown> => logger?.[level](...parts);
    return (...parts: [string]): void => void write(parts).catch(() => {});
  }
  return { log: writer('log'), warn: writer('warn'), error: writer('error') };
}

/** Nest drops the promise of an async logger, and writes buffered lines later, so both are met behind it. */
class LimitLogger extends Logger {
  override get localInstance(): LoggerService {
    return harmless(super.localInstance);
  }
}

/** The app's logger. It never throws. */
export const log = harmless(new LimitLogger('LimitModule'));

/** Shows any value on one short line, so that users' text cannot forge a log line. */
export function show(value: unknown): string {
  const isInstance =
    value !== null && typeof value === 'object' && !/^(Object|Array)$/.test(value.constructor?.name);
  return inspect(value, {
    depth: isInstance ? -1 : 0,
    compact: true,
    breakLength: Infinity,
    maxStringLength: 120,
    maxArrayLength: 8,
  }).split('\n')[0];
}

/** Shows a value that was meant to be a client's key. Of an object, which may hold one, it shows only the kind. */
export const showBadKey = (value: unknown): string =>
  typeof value === 'object' && value !== null ? (Array.isArray(value) ? 'a list' : 'an object') : show(value);

/** Stands for a client's key in the log, such as `#2c26b46b`: the start of its SHA-256. */
export const hashKey = (key: string): string =>
  `#${createHash('sha256').update(key).digest('hex').slice(0, 8)}`;

/** An error of this library whose message quotes nothing from outside, and so may be logged. */
export class LoggableError extends Error {}

/** A name or a code is a word. Anything longer may quote what a message does. */
const isWord = (value: unknown): boolean =>
  typeof value === 'number' || (typeof value === 'string' && /^[\w.-]{1,64}$/.test(value));

/**
 * What the log may say of anything thrown, such as `TypeError, code ECONNREFUSED`: never its message,
 * which may hold a key or a password. Never throws.
 */
export function describeError(error: unknown): string {
  try {
    if (error instanceof LoggableError) return error.message;
    const { name, code, status, statusCode, response, cause } = Object(error);
    const parts = [isWord(name) ? name : 'Error'];
    const knownCode = [code, cause?.code].find(isWord);
    const knownStatus = [status, statusCode, response?.status].find(Number.isInteger);
    if (knownCode !== undefined) parts.push(`code ${knownCode}`);
    if (knownStatus !== undefined) parts.push(`status ${knownStatus}`);
    return parts.join(', ');
  } catch {
    return 'Error';
  }
}

const MOST_WARNINGS = 1000;

/** Logs each distinct warning once, and no more than a thousand in all. */
export class Warnings {
  private readonly given = new Set<string>();

  once(message: string): void {
    if (this.given.has(message) || this.given.size >= MOST_WARNINGS) return;
    this.given.add(message);
    log.warn(message);
  }
}
