import type { Type } from '@nestjs/common';
import { limitSchema } from '../../config/limit-schema.js';
import type { EnvironmentOptions } from '../../config/module-options.js';
import { declaredIn, notDeclared, type Problems } from '../../config/problems.js';
import { rate } from '../../config/rate.js';
import { show } from '../../log.js';
import { connectionLimitsOn } from '../connections/connection-limit.decorator.js';
import { labelOf, lineageOf, methodsOf } from '../discovery.js';
import { isGateway } from '../internals/metadata.js';
import { scopesOf } from './guard-scope.js';
import { skipsOn, wishesOn } from './rate-limit.decorator.js';
import { decisionsWantedBy } from './rate-limit-decision.decorator.js';

/** Notes what is wrong with the rate limit decorators of a class, or with the class if it is a `Throttle.for`. */
export function checkLimits(type: Type, options: EnvironmentOptions, problems: Problems): void {
  const declared = declaredIn(options.limits);
  const holders = [...lineageOf(type), ...methodsOf(type)];
  const wishes = holders.flatMap(wishesOn);
  const inline = wishes.filter(({ limit }) => typeof limit !== 'string');

  const checkName = (name: unknown, path: string[], known = declared): void => {
    if (!known.includes(name as string)) problems.add(path, name, notDeclared('limit', declared));
  };
  const checkAnyName = (name: string, path: string[]): void =>
    checkName(
      name,
      path,
      inline.some(({ label }) => label === String(name).replace(/#\d+$/, '')) ? [name] : declared,
    );

  for (const { limit, label } of wishes) {
    if (typeof limit === 'string' && !declared.includes(limit) && rate.safeParse(limit).success)
      problems.add(
        [label, '@RateLimit'],
        limit,
        `text names a limit; for a rate, write { rate: ${show(limit)} }`,
      );
    else if (typeof limit === 'string') checkName(limit, [label, '@RateLimit']);
    else if (
      typeof limit !== 'function' &&
      problems.check(limitSchema, limit, (path) => [label, '@RateLimit', ...path])?.always
    )
      problems.add(
        [label, '@RateLimit', 'always'],
        true,
        "this is for a limit that is declared in the module's limits",
      );
  }
  for (const holder of holders) {
    for (const name of skipsOn(holder).flat()) {
      checkAnyName(name, [
        holder.name in type.prototype ? labelOf(type, holder) : holder.name,
        '@SkipRateLimit',
      ]);
    }
  }
  for (const name of decisionsWantedBy(type)) {
    if (name !== undefined) checkAnyName(name, [type.name, '@RateLimitDecision']);
  }
  const atHandshake = connectionLimitsOn(type);
  if (atHandshake) {
    const path = [type.name, '@ConnectionLimit'];
    for (const name of atHandshake.length === 0 ? [undefined] : atHandshake) checkName(name, path);
    if (!isGateway(type)) problems.add(path, atHandshake, 'this goes on a class that has @WebSocketGateway');
  }
  for (const { only } of scopesOf([type])) {
    for (const name of only?.length === 0 ? [undefined] : (only ?? [])) checkName(name, ['Throttle', 'for']);
  }
}
