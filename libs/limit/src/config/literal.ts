type Fields = Record<string, unknown>;

/** On a decorator's literal, these are called with the protected method's `this`. */
const UNBOUND = ['fallback', 'key', 'cost', 'deadline', 'resultKey'];

/** But no class, whose `prototype` alone cannot be replaced. */
const isFunction = (value: unknown): value is (...args: unknown[]) => unknown =>
  typeof value === 'function' && Object.getOwnPropertyDescriptor(value, 'prototype')?.writable !== false;

/** The names of all options in lower case, which tell an instance's options from its other members. */
const optionNames = new Set<string>();

export function nameOptions(names: string[]): void {
  for (const name of names) optionNames.add(name.toLowerCase());
}

const isOptionName = (name: string): boolean => optionNames.has(name.toLowerCase());

export const isUnset = (input: unknown): boolean =>
  input === undefined || (typeof input === 'string' && input.trim() === '');

export const isPlainObject = (input: unknown): input is Fields =>
  typeof input === 'object' &&
  input !== null &&
  !Object.getPrototypeOf(Object.getPrototypeOf(input) ?? input);

/** An object literal or a class's instance, but no list, map or date. */
export const isRecord = (input: unknown): input is Fields =>
  isPlainObject(input) || Object.prototype.toString.call(input) === '[object Object]';

/** Copies options as a literal whose functions are still called on the original. Gives back what is no record. */
export function asLiteral<T>(input: T, isKept = isOptionName): T {
  if (!isRecord(input)) return input;
  const isLiteral = isPlainObject(input);
  const entries = (isLiteral ? Object.keys(input) : optionsOf(input, isKept)).map((name) => {
    const field = input[name];
    const isMethod = isFunction(field) && !(isLiteral && UNBOUND.includes(name));
    return [name, isMethod ? field.bind(input) : field];
  });
  return Object.fromEntries(entries);
}

/** The same for `limits` and the like, whose names are the user's own. */
export const asEntries = <T>(input: T): T => asLiteral(input, (name) => isEntry((input as Fields)[name]));

/** As against a helper, such as a service with a method `lookup`. A doubtful one is kept, so start-up names it. */
const isEntry = (member: unknown): boolean =>
  Object.entries(isRecord(member) ? asLiteral(member) : {}).some(
    ([name, value]) => isOptionName(name) && (isPlainObject(member) || !isFunction(value)),
  );

/**
 * Leaves out an instance's helper methods, and the fields that its methods use, such as an injected service.
 * Any other unknown field stays, to be refused as the slip that it is.
 */
function optionsOf(instance: object, isKept: (name: string) => boolean): string[] {
  const members = new Map<string, PropertyDescriptor>();
  const helpers = new Set<string>();
  for (let holder = instance; Object.getPrototypeOf(holder); holder = Object.getPrototypeOf(holder)) {
    for (const [name, member] of Object.entries(Object.getOwnPropertyDescriptors(holder))) {
      if (name === 'constructor' || members.has(name)) continue;
      members.set(name, member);
      if (!member.enumerable && !member.get) helpers.add(name);
    }
  }
  for (const [name, member] of members) {
    const code: unknown = Reflect.get(member, 'get') ?? member.value;
    const words = typeof code === 'function' ? String(code).split(/[^\w$]+/) : [];
    for (const word of words) if (word !== name) helpers.add(word);
  }
  return [...members.keys()].filter((name) => !helpers.has(name) || isKept(name));
}

/** Two ways to write one setting: the later one displaces the other. */
const SYNONYMS = new Map([
  ['queue', 'maxWait'],
  ['maxWait', 'queue'],
]);

/** Lays `over` on `base` field by field. Lists and the `whole` fields replace; what is not set changes nothing. */
export function merge(base: unknown, over: unknown, whole: readonly string[] = []): unknown {
  if (isUnset(over)) return base;
  if (!isRecord(base) || !isRecord(over)) return over;
  const merged = new Map(Object.entries(asLiteral(base)));
  for (const [field, value] of Object.entries(asLiteral(over))) {
    if (isUnset(value)) continue;
    const synonym = SYNONYMS.get(field);
    if (synonym && !isRecord(value) && isUnset(over[synonym])) merged.delete(synonym);
    merged.set(field, whole.includes(field) ? value : merge(merged.get(field), value));
  }
  return Object.fromEntries(merged);
}
