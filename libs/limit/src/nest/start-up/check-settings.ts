import type { Type } from '@nestjs/common';
import type { ModulesContainer } from '@nestjs/core';
import { type Configuration, configure } from '../../config/environments.js';
import type { EnvironmentOptions, LimitModuleOptions } from '../../config/module-options.js';
import { declaredIn, notDeclared, Problems } from '../../config/problems.js';
import { classesOf } from '../discovery.js';
import { checkLimits } from '../guard/check-limits.js';
import { pathToRequestScope } from '../internals/dependencies.js';
import { checkMethod } from '../methods/check-method.js';
import { interceptorScopesOf } from '../methods/handler-breakers.js';
import { specsIn } from '../methods/method-spec.js';
import { OPTIONS } from '../tokens.js';

export const IMPORT_ONCE = 'Import LimitModule.forRoot() once, in the root module: it is global';

/** Gives the configuration, or throws one error for all that is wrong in the options and in the app's decorators. */
export function checkApp(given: LimitModuleOptions | undefined, modules: ModulesContainer): Configuration {
  // Each import would have limits of its own, and a guard would get either one's.
  const imports = [...modules.values()].filter(({ providers }) => providers.has(OPTIONS)).length;
  if (imports > 1) throw new Error(`LimitModule is imported ${imports} times. ${IMPORT_ONCE}`);

  const problems = new Problems();
  const classes = classesOf(modules);
  const configuration = configure(given, problems);
  checkDecorators(classes, configuration.options, problems);
  for (const [name, options] of configuration.listed) checkDecorators(classes, options, problems.under(name));
  problems.throwIfAny();
  return configuration;
}

/** Nest makes nothing at start-up that depends on a request-scoped provider, so this must not inject the options. */
export async function checkScope(modules: ModulesContainer): Promise<void> {
  const path = await pathToRequestScope(modules, OPTIONS);
  if (path.length === 0) return;
  throw new Error(
    `LimitModule.forRootAsync() injects ${path.join(', which injects ')}, which is request-scoped. ` +
      'Each request would get limits of its own, and none would be refused. Inject singletons only: ' +
      "a limit's key function gets the request, and its lookup gets the key",
  );
}

function checkDecorators(classes: readonly Type[], options: EnvironmentOptions, problems: Problems): void {
  for (const type of classes) {
    checkLimits(type, options, problems);
    for (const spec of specsIn(type)) checkMethod(type, spec, options, problems);
  }
  const breakers = declaredIn(options.breakers);
  for (const { name } of interceptorScopesOf(classes)) {
    if (name === undefined || breakers.includes(name)) continue;
    problems.add(['CircuitBreakerInterceptor', 'for'], name, notDeclared('breaker', breakers));
  }
}
