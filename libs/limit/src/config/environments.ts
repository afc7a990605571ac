import type { z } from 'zod';
import { show } from '../log.js';
import { asEntries, asLiteral, isRecord, isUnset, merge } from './literal.js';
import type { EnvironmentOptions, LimitModuleOptions } from './module-options.js';
import { listOf, moduleSchema } from './module-schema.js';
import { type Path, type Problems, valueAt } from './problems.js';
import { flag, quoted } from './values.js';

/** These may go unlisted. Any other unlisted name is taken for a mistake, such as `prod` for `production`. */
const MAY_BE_UNLISTED = ['development', 'test'];

const isLocal = (environment: string): boolean => MAY_BE_UNLISTED.includes(environment.toLowerCase());

/** The options of the chosen environment. */
export abstract class Configuration {
  abstract readonly environment: string;
  /** Whether that is `development` or `test`. */
  abstract readonly isLocal: boolean;
  /** As the user wrote them, merged. Decorators are checked against these names even when some field is bad. */
  abstract readonly options: EnvironmentOptions;
  /** The same for each entry of `environments`. */
  abstract readonly listed: ReadonlyMap<string, EnvironmentOptions>;
  /** Only to be read once `problems` has none. */
  abstract readonly settings: z.output<typeof moduleSchema>;
}

/** Checks the options under every environment, and gives those of the chosen one. */
export function configure(options: LimitModuleOptions | undefined, problems: Problems): Configuration {
  const isObject = typeof options === 'object' && !Array.isArray(options);
  if (!isObject && !isUnset(options)) problems.add([], options, 'expected an object');
  const { environments, environment: wanted, ...base } = (isObject && literalOf(options)) || {};
  if (!isUnset(environments) && !isRecord(environments)) {
    problems.add(['environments'], environments, 'expected an object with an entry for each environment');
  }
  const entries = new Map(isRecord(environments) ? Object.entries(asEntries(environments)) : []);

  const typed = String([wanted, process.env.NODE_ENV, 'development'].find((name) => !isUnset(name))).trim();
  const names = [...entries.keys(), ...MAY_BE_UNLISTED];
  const environment = names.find((name) => name.toLowerCase() === typed.toLowerCase()) ?? typed;
  // With entries for development and tests alone, there is no deployment's name to misspell.
  const listsDeployment = names.some((name) => !isLocal(name));
  if (listsDeployment && !names.includes(environment)) {
    const source = isUnset(wanted) ? 'NODE_ENV' : 'environment';
    problems.add([source], typed, `expected one of ${quoted(new Set(names))}, or add it to environments`);
  }

  const resolve = (name: string) => {
    const entry = literalOf(entries.get(name));
    const merged = merge(base, entry, ['storage', 'clock']) as EnvironmentOptions;
    const locate = (path: Path): Path =>
      isWrittenIn(entry, merged, path) ? ['environments', name, ...path] : path;
    return { options: merged ?? {}, settings: problems.check(moduleSchema, merged, locate)! };
  };
  const chosen = resolve(environment);
  const listed = new Map([...entries.keys()].map((name) => [name, resolve(name).options]));
  // A server's address is a sign that this is no laptop.
  const deployed = names.find((name) => !isLocal(name) && Object(entries.get(name)).storage?.hasServer);
  if (deployed !== undefined && isUnset(wanted) && isUnset(process.env.NODE_ENV)) {
    const advice = `the storage of the environment ${show(deployed)} has its server's address, and would go unused`;
    problems.add(['NODE_ENV'], undefined, `${advice}; set NODE_ENV=${deployed}, or NODE_ENV=development`);
  }
  return { environment, isLocal: isLocal(environment), ...chosen, listed };
}

/** Readies options for merging: `true` keeps a feature's fields, and an empty list may be a variable that is missing. */
function literalOf<T extends EnvironmentOptions | undefined>(options: T): T {
  if (!isRecord(options)) return options;
  const { limits, breakers, loadShedding, propagation, trustProxy, ...others } = asLiteral(options);
  const fieldsOf = (feature: unknown): unknown => (flag.safeParse(feature).data ? {} : feature);
  return {
    ...others,
    limits: asEntries(limits),
    breakers: asEntries(breakers),
    loadShedding: fieldsOf(loadShedding),
    propagation: fieldsOf(propagation),
    trustProxy: listOf(trustProxy).length > 0 ? trustProxy : undefined,
  } as T;
}

/** A missing field is blamed on the entry if the entry has the object that lacks it. */
function isWrittenIn(entry: unknown, merged: unknown, path: Path): boolean {
  return !isUnset(valueAt(entry, isUnset(valueAt(merged, path)) ? path.slice(0, -1) : path));
}
