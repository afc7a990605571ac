import { log } from '../../log.js';

/** Nest may change its private parts in any release. What stops working then is told, and the rest goes on. */
export function reportMissing(part: string, consequence: string): void {
  log.error(`This version of Nest has no ${part}, so ${consequence}. Upgrade nestjs-limit`);
}

const wrapped = new Set<string>();

/** Puts `around` around one method of a class of Nest's, once for each purpose in the whole process. */
export function wrap<Result = Promise<unknown>>(
  { name, prototype }: { name: string; prototype: object },
  method: string,
  consequence: string,
  around: (self: unknown, args: unknown[], call: () => Result) => Result,
): void {
  const purpose = `${name}.${method}: ${consequence}`;
  if (wrapped.has(purpose)) return;
  wrapped.add(purpose);
  const original: unknown = Reflect.get(prototype, method);
  if (typeof original !== 'function') return reportMissing(`${name}.${method}`, consequence);
  Reflect.set(prototype, method, function (this: unknown, ...args: unknown[]) {
    return around(this, args, () => original.apply(this, args));
  });
}
