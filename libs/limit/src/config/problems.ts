import type { z } from 'zod';
import { show } from '../log.js';
import { isPlainObject } from './literal.js';

export type Path = readonly PropertyKey[];

export const valueAt = (input: unknown, path: Path): unknown =>
  path.reduce((parent, key) => (parent as Record<PropertyKey, unknown> | undefined)?.[key], input);

const showStep = (step: PropertyKey): string =>
  /^[\w@.#()$ -]+$/.test(String(step)) ? String(step) : show(step);

/** A misplaced connection, as a URL or as options, must not put its password into a log. */
function withoutSecrets(found: unknown, depth = 0): unknown {
  if (typeof found === 'string') return found.replace(/(?<=:\/\/).*@/s, '***@');
  if (depth > 0) return found;
  if (Array.isArray(found)) return found.map((item) => withoutSecrets(item, 1));
  if (!isPlainObject(found)) return found;
  return Object.fromEntries(
    Object.entries(found).map(([name, field]) => [
      name,
      /pass/i.test(name) ? '***' : withoutSecrets(field, 1),
    ]),
  );
}

interface Fault {
  readonly field: string;
  readonly advice: string;
}

/** Lists bad settings. */
export class SettingsError extends Error {
  readonly #faults: Fault[];

  constructor(faults: ReadonlyMap<string, Fault>) {
    const lines = [...faults].map(([fault, { advice }]) => `${fault}: ${advice}`);
    super(['Invalid nestjs-limit settings:', ...lines].join('\n  - '));
    this.#faults = [...faults.values()];
  }

  /** For the log, where the settings came from a client's record. */
  get withoutValues(): string {
    return this.#faults.map(({ field, advice }) => `${field}: ${advice}`).join('; ');
  }
}

/** Gathers bad settings, so that one error can list them all. */
export class Problems {
  constructor(
    /** A fault that many environments share is listed once. */
    private readonly faults = new Map<string, Fault>(),
    private readonly preface = '',
  ) {}

  /** Adds to the same list, for an environment that may not be the chosen one. */
  under(environment: string): Problems {
    return new Problems(this.faults, `in the environment ${show(environment)}, `);
  }

  add(path: Path, found: unknown, advice: string): void {
    const isSecret = /password$/i.test(String(path.at(-1))) && typeof found === 'string';
    const shown = found === undefined ? 'missing' : show(isSecret ? '***' : withoutSecrets(found));
    const field = path.map(showStep).join('.') || 'options';
    const fault = `${field} is ${shown}`;
    if (!this.faults.has(fault)) this.faults.set(fault, { field, advice: this.preface + advice });
  }

  /** Gives the parsed value, or notes what is wrong with it. `locate` turns a path within `input` into a full one. */
  check<T>(schema: z.ZodType<T>, input: unknown, locate: (path: Path) => Path): T | undefined {
    const { data, error } = schema.safeParse(input);
    for (const issue of error?.issues ?? []) {
      const paths =
        issue.code === 'unrecognized_keys' ? issue.keys.map((key) => [...issue.path, key]) : [issue.path];
      for (const path of paths) this.add(locate(path), valueAt(input, path), issue.message);
    }
    return data;
  }

  throwIfAny(): void {
    if (this.faults.size > 0) throw new SettingsError(this.faults);
  }
}

/** Gives the parsed value, or throws an error that lists each bad field under `path`. */
export function parse<T>(schema: z.ZodType<T>, input: unknown, ...path: Path): T {
  const problems = new Problems();
  const parsed = problems.check(schema, input, (inner) => [...path, ...inner]);
  problems.throwIfAny();
  return parsed as T;
}

/** Advice for a name that is not among the declared ones. */
export function notDeclared(kind: 'limit' | 'breaker', known: Iterable<string>): string {
  const names = [...known].map(show).join(', ');
  return `no such ${kind} is declared; ${names ? `the ${kind}s are ${names}` : `add it to the module's ${kind}s`}`;
}

/** The names in the module's `limits` or `breakers`, even where those are malformed. */
export const declaredIn = (entries: unknown): string[] =>
  Object.entries(entries ?? {}).flatMap(([name, entry]) => (entry ? name : []));
