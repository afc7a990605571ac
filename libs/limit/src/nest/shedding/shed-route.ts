import type { Type } from '@nestjs/common';
import { TUNING } from '../../adaptive/tuning.js';
import type { SheddingReason } from '../../events.js';
import { OverloadedException } from '../../exceptions.js';
import type { Runtime } from '../../runtime.js';
import type { Workload } from '../../adaptive/adaptive-limit.js';
import type { LoadGroup } from '../../shedding/load-group.js';
import type { PriorityLevel } from '../../context/priority.js';
import { DEFAULT_GROUP } from '../../shedding/load-shedding.js';
import type { Shedder } from '../../shedding/shedder.js';
import { type Handler, kindOf } from '../discovery.js';
import { isExempt } from '../decorating.js';
import { isEventHandler } from '../internals/metadata.js';
import { LOAD_GROUP, nearest, SKIP } from './decorators.js';
import { RoutePriority } from './priority.js';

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
  readonly priority: RoutePriority;
  /** Whether it can be refused before its body is read, which holds until a request shows otherwise. */
  isForeseeable = true;

  constructor(
    readonly shedder: Shedder,
    readonly runtime: Runtime,
    type: Type,
    handler: Handler,
  ) {
    this.group = shedder.group(nearest(LOAD_GROUP, type, handler) ?? DEFAULT_GROUP);
    this.workload = this.group.limit.addWorkload();
    this.priority = new RoutePriority(runtime, type, handler);
  }

  trace(
    type: 'shed' | 'wait',
    attributes: { priority: PriorityLevel; reason: SheddingReason; waitMs: number },
  ): void {
    const { traces } = this.runtime.events;
    if (traces.observed) traces.next({ type, policy: this.group.name, attributes });
  }

  refusal(): OverloadedException {
    return new OverloadedException(this.group.name, TUNING.overloadMs);
  }
}
