import { SetMetadata, type Type } from '@nestjs/common';
import { parse } from '../../config/problems.js';
import type { Duration, Flag } from '../../config/value-types.js';
import * as v from '../../config/values.js';
import type { Handler } from '../discovery.js';

/** The options of `@Deadline`. */
export interface DeadlineOptions {
  /** Whether a client that leaves cancels the work. Default: only for a GET, a HEAD, a GraphQL query and gRPC. */
  cancelOnLeave?: Flag;
}

/** @internal What `@Deadline` says. `Infinity` is no deadline. */
export interface DeadlineRule {
  readonly durationMs: number;
  readonly cancelOnLeave?: boolean;
}

const DEADLINE = Symbol('@Deadline');
const duration = v.value("false, or a duration of at least 1 ms, such as 500 or '2s'", (input) =>
  v.isOff(input) ? Infinity : v.within(v.millisecondsOf(input), 1, v.CENTURY_MS),
);
const options = v.fields(v.optional({ cancelOnLeave: v.flag })).optional();

/** Sets the time in which a handler, or each one of a class, must begin to answer. `false` lifts the module's. */
export function Deadline(time: Duration | false, more?: DeadlineOptions): ClassDecorator & MethodDecorator {
  const rule = { durationMs: parse(duration, time, '@Deadline'), ...parse(options, more, '@Deadline') };
  return SetMetadata(DEADLINE, rule satisfies DeadlineRule);
}

/** @internal */
export const deadlineOn = (type: Type, handler: Handler): DeadlineRule | undefined =>
  Reflect.getMetadata(DEADLINE, handler) ?? Reflect.getMetadata(DEADLINE, type);
