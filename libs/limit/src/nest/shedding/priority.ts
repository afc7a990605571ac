import type { ExecutionContext, Type } from '@nestjs/common';
import { choiceOf, quoted } from '../../config/values.js';
import { show } from '../../log.js';
import { isThenable } from '../../maybe-async.js';
import type { Runtime } from '../../runtime.js';
import { PRIORITIES, type PriorityLevel } from '../../context/priority.js';
import { type Handler, labelOf } from '../discovery.js';
import { transportOf } from '../transports/index.js';
import { nearest, PRIORITY, type PrioritySelector } from './decorators.js';

/** The `@Priority` of one handler. */
export class RoutePriority {
  readonly declared: PriorityLevel | PrioritySelector;
  private readonly label: string;

  constructor(
    private readonly runtime: Runtime,
    type: Type,
    handler: Handler,
  ) {
    this.declared = nearest(PRIORITY, type, handler) ?? 'normal';
    this.label = labelOf(type, handler);
  }

  /** A function that fails costs the request its priority, and nothing more. */
  of(context: ExecutionContext): PriorityLevel {
    if (typeof this.declared === 'string') return this.declared;
    try {
      const select = this.declared as (request: unknown, context: ExecutionContext) => unknown;
      const given = select(transportOf(context).request(context.getArgs()), context);
      const priority = choiceOf(PRIORITIES, given ?? 'normal');
      if (priority) return priority;
      if (!isThenable(given)) return this.warn(`gave something other than ${quoted(PRIORITIES)}`);
      given.then(undefined, () => {});
      return this.warn('is async, but must answer at once');
    } catch {
      return this.warn('threw. It runs before authentication, so request.user is not set');
    }
  }

  private warn(fault: string): PriorityLevel {
    this.runtime.warnings.once(
      `The @Priority function of ${show(this.label)} ${fault}. Such requests count as 'normal'`,
    );
    return 'normal';
  }
}
