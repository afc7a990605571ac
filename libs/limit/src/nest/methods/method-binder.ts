import type { Type } from '@nestjs/common';
import { BreakerCore } from '../../breakers/breaker-core.js';
import type { BreakerRegistry } from '../../breakers/breaker-registry.js';
import { breakerFields } from '../../config/breaker-schema.js';
import type { EnvironmentOptions } from '../../config/module-options.js';
import { Problems } from '../../config/problems.js';
import type { LimiterRegistry } from '../../limits/limiter-registry.js';
import type { Runtime } from '../../runtime.js';
import { kindOf, Names } from '../discovery.js';
import { interceptHandler } from '../guard/handler.interceptor.js';
import { checkMethod, type MethodSettings } from './check-method.js';
import { type MethodSpec, specsIn } from './method-spec.js';
import { ProtectedMethod } from './protected-method.js';

/** The property in which an instance keeps its `Methods`. */
export const METHODS = Symbol('protected methods');

export type Methods = ReadonlyMap<MethodSpec, ProtectedMethod>;

/** Ties the decorated methods of classes to the breakers and limits of one app. */
export class MethodBinder {
  /** Of the breakers that are called `Class.method`. */
  readonly names = new Names();
  private readonly byClass = new Map<Type, Methods>();

  constructor(
    private readonly runtime: Runtime,
    private readonly options: EnvironmentOptions,
    private readonly breakers: BreakerRegistry,
    private readonly limiters: LimiterRegistry,
    classes: readonly Type[],
  ) {
    for (const type of classes) this.methodsOf(type);
  }

  /** Protects the instance's decorated methods, if it has any. Throws if their decorators are bad. */
  adopt(instance: unknown): void {
    if (typeof instance !== 'object' || instance === null) return;
    const methods = this.methodsOf(Object.getPrototypeOf(instance)?.constructor);
    // Not enumerable, so that it stays out of logs and comparisons.
    if (methods) Reflect.defineProperty(instance, METHODS, { value: methods, configurable: true });
  }

  private methodsOf(type: Type): Methods | undefined {
    const known = this.byClass.get(type);
    if (known) return known;
    const problems = new Problems();
    const specs = specsIn(type);
    const settings = specs.map((spec) => checkMethod(type, spec, this.options, problems));
    problems.throwIfAny();
    if (specs.length === 0) return undefined;
    const methods = new Map(specs.map((spec, i) => [spec, this.protect(spec, settings[i])]));
    // A decorated handler must find its events, to hold them.
    for (const { key } of specs)
      if (kindOf(type.prototype[key]) === 'microservice') interceptHandler(type.prototype[key]);
    this.byClass.set(type, methods);
    return methods;
  }

  private protect(spec: MethodSpec, settings: MethodSettings): ProtectedMethod {
    const limits = settings.paces.map(({ name }) => name);
    const pacer = limits.length > 0 ? this.limiters.pacer(limits) : undefined;
    return new ProtectedMethod(spec, settings, this.breakerFor(settings), pacer);
  }

  private breakerFor({ label, breakerName, breaker }: MethodSettings): BreakerCore {
    if (!breaker) return new BreakerCore(label, {}, this.runtime, true);
    if (breakerName !== undefined) return this.breakers.core(breakerName);
    const fields = Object.entries(breaker).filter(([field]) => field in breakerFields);
    return this.breakers.declare(this.names.claim(label), Object.fromEntries(fields));
  }
}
