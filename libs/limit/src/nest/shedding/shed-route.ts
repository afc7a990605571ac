import type { ExecutionContext, Type } from '@nestjs/common';
import { choiceOf, quoted } from '../../config/values.js';
import { show } from '../../log.js';
import type { Runtime } from '../../runtime.js';
import type { Workload } from '../../adaptive/adaptive-limit.js';
import type { LoadGroup } from '../../shedding/load-group.js';
import { DEFAULT_GROUP, PRIORITIES, type PriorityLevel } from '../../shedding/load-shedding.js';
import type { Shedder } from '../../shedding/shedder.js';
import { type Handler, kindOf, labelOf } from '../discovery.js';
import { isExempt } from '../exempt.js';
import { isEventHandler } from '../internals/metadata.js';
import { transportOf } from '../transports/index.js';
import { LOAD_GROUP, PRIORITY, type PrioritySelector, SKIP } from './decorators.js';

const nearest = <T>(key: symbol, type: Type, handler: Handler): T | undefined =>
  Reflect.getMetadata(key, handler) ?? Reflect.getMetadata(key, type);

/** Whether a handler's requests can be shed. A field resolver is part of a request that has been admitted. */
export const isSheddable = (type: Type, handler: Handler): boolean =>
  !nearest(SKIP, type, handler) &&
  !isExempt(type) &&
  ![undefined, 'field'].includes(kindOf(handler)) &&
  !isEventHandler(handler);

/** What load shedding knows of one handler. */
export class ShedRoute {
  readonly group: LoadGroup;
  readonly workload: Workload;
  private readonly priority: PriorityLevel | PrioritySelector;
  private readonly label: string;

  constructor(
    readonly shedder: Shedder,
    readonly runtime: Runtime,
    type: Type,
    handler: Handler,
  ) {
    this.group = shedder.group(nearest(LOAD_GROUP, type, handler) ?? DEFAULT_GROUP);
    this.workload = this.group.limit.addWorkload();
    this.priority = nearest(PRIORITY, type, handler) ?? 'normal';
    this.label = labelOf(type, handler);
  }

  /** A function that fails costs the request its priority, and nothing more. */
  priorityOf(context: ExecutionContext): PriorityLevel {
    if (typeof this.priority === 'string') return this.priority;
    try {
      const select = this.priority as (request: unknown, context: ExecutionContext) => unknown;
      const given = select(transportOf(context).request(context.getArgs()), context);
      const priority = choiceOf(PRIORITIES, given ?? 'normal');
      if (priority) return priority;
      if (!(given instanceof Promise)) return this.warn(`gave something other than ${quoted(PRIORITIES)}`);
      given.catch(() => {});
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
