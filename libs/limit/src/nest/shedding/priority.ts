import type { ExecutionContext, Type } from '@nestjs/common';
import { choiceOf, quoted } from '../../config/values.js';
import { PRIORITIES, type PriorityLevel } from '../../context/request-context.js';
import { show } from '../../log.js';
import type { Runtime } from '../../runtime.js';
import { type Handler, labelOf } from '../discovery.js';
import { transportOf } from '../transports/index.js';
import { nearest, PRIORITY, type PrioritySelector } from './decorators.js';
import { Selector, type UNKNOWN } from './selector.js';

const LEVEL = { text: quoted(PRIORITIES), read: (given: unknown) => choiceOf(PRIORITIES, given) };

/** The `@Priority` of one handler. */
export class RoutePriority {
  private readonly declared: PriorityLevel | Selector<PriorityLevel>;

  constructor({ warnings }: Runtime, type: Type, handler: Handler) {
    const declared = nearest<PriorityLevel | PrioritySelector>(PRIORITY, type, handler) ?? 'normal';
    const subject = `The @Priority function of ${show(labelOf(type, handler))}`;
    const warn = (fault: string): void =>
      warnings.once(`${subject} ${fault}. Such requests count as 'normal'`);
    this.declared = typeof declared === 'string' ? declared : new Selector(declared, LEVEL, warn);
  }

  of(execution: ExecutionContext): PriorityLevel {
    if (typeof this.declared === 'string') return this.declared;
    return this.declared.of(transportOf(execution).request(execution.getArgs()), execution) ?? 'normal';
  }

  ofHead(request: object): PriorityLevel | typeof UNKNOWN {
    return typeof this.declared === 'string' ? this.declared : (this.declared.ofHead(request) ?? 'normal');
  }
}
