import type { Fields } from './error-chain.js';

/** Whose trouble an error shows. Throttling is the dependency's too, unless a handler refuses its own client. */
export type Blame = 'request' | 'dependency' | 'throttling';

/** Gives `undefined` for an error that it does not know. */
export type FailureRule = (error: Fields) => Blame | undefined;

/** A value, one of several values, or text that matches. */
type Expected = string | number | readonly (string | number)[] | RegExp;

/** A rule for the errors that have all these fields. A field's name may be a path, such as `meta.code`. */
export function blame(whom: Blame, pattern: Record<string, Expected>): FailureRule {
  const checks = Object.entries(pattern).map(([path, expected]) => {
    const [steps, matches] = [path.split('.'), matcherOf(expected)];
    return (error: Fields) => matches(steps.reduce(fieldOf, error));
  });
  return (error) => (checks.every((check) => check(error)) ? whom : undefined);
}

const fieldOf = (owner: unknown, name: string): unknown => (owner as Fields | null | undefined)?.[name];

function matcherOf(expected: Expected): (value: unknown) => boolean {
  if (expected instanceof RegExp) return (value) => typeof value === 'string' && expected.test(value);
  const values = new Set<unknown>([expected].flat());
  return (value) => values.has(value);
}
