import type { Type } from '@nestjs/common';
import { limitSchema } from '../../config/limit-schema.js';
import type { EnvironmentOptions } from '../../config/module-options.js';
import { declaredIn, notDeclared, type Problems } from '../../config/problems.js';
import { rate } from '../../config/rate.js';
import { show } from '../../log.js';
import { connectionLimitsOn } from '../connections/connection-limit.decorator.js';
import { labelOf, lineageOf, methodsOf } from '../discovery.js';
import { isGateway } from '../internals/metadata.js';
import { scopesOf } from './coverage.js';
import { decisionsWantedBy } from './rate-limit-decision.decorator.js';
import { skipsOn, wishesOn } from './rate-limit.decorator.js';

/** Notes what is wrong with the rate limit decorators of a class, or with the class if it is a `Throttle.for`. */
export function checkLimits(type: Type, options: EnvironmentOptions, problems: Problems): void {
  const declared = declaredIn(options.limits);
  const holders = [...lineageOf(type), ...methodsOf(type)];
  const wishes = holders.flatMap(wishesOn);
  const inline = wishes.filter(({ limit }) => typeof limit !== 'string');

  const checkName = (name: unknown, path: string[]): void => {
    if (!declared.includes(name as string)) problems.add(path, name, notDeclared('limit', declared));
  };
  const checkNames = (names: readonly string[], path: string[]): void => {
    for (const name of names.length === 0 ? [undefined] : names) checkName(name, path);
  };
  /** An inline limit's name will do too. */
  const checkAnyName = (name: string, path: string[]): void => {
    if (!inline.some(({ label }) => label === String(name).replace(/#\d+$/, ''))) checkName(name, path);
  };

  for (const { limit, label } of wishes) {
    const path = [label, '@RateLimit'];
    if (typeof limit === 'function' || declared.includes(limit as string)) continue;
    if (typeof limit !== 'string') {
      if (problems.check(limitSchema, limit, (within) => [...path, ...within])?.always)
        problems.add(
          [...path, 'always'],
          true,
          "this is for a limit that is declared in the module's limits",
        );
    } else if (rate.safeParse(limit).success)
      problems.add(path, limit, `text names a limit; for a rate, write { rate: ${show(limit)} }`);
    else checkName(limit, path);
  }
  for (const holder of holders) {
    const label = holder.name in type.prototype ? labelOf(type, holder) : holder.name;
    for (const name of skipsOn(holder).flat()) checkAnyName(name, [label, '@SkipRateLimit']);
  }
  for (const name of decisionsWantedBy(type)) {
    if (name !== undefined) checkAnyName(name, [type.name, '@RateLimitDecision']);
  }
  const atHandshake = connectionLimitsOn(type);
  if (atHandshake) {
    const path = [type.name, '@ConnectionLimit'];
    checkNames(atHandshake, path);
    if (!isGateway(type)) problems.add(path, atHandshake, 'this goes on a class that has @WebSocketGateway');
  }
  for (const { only } of scopesOf([type])) if (only) checkNames(only, ['Throttle', 'for']);
}
