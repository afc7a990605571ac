import { SetMetadata } from '@nestjs/common';

const COVERED = Symbol('@AssumeCovered');

/**
 * Tells the start-up checks of cover that they cannot see, such as a guard that gets `Throttle` through `ModuleRef`.
 * Put it on a handler, on its class, or on such a guard. It protects nothing by itself.
 */
export function AssumeCovered(): ClassDecorator & MethodDecorator {
  return SetMetadata(COVERED, true);
}

/** @internal */
export const isAssumedCovered = (...targets: object[]): boolean =>
  targets.some((target) => Reflect.hasMetadata(COVERED, target));
