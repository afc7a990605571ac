import { Inject, Injectable } from '@nestjs/common';
import { type Attributes, trace } from '@opentelemetry/api';
import type { TraceEvent } from '../events.js';
import { RUNTIME } from '../nest/tokens.js';
import { Runtime } from '../runtime.js';

/** `retryAfterMs` is `limit.retry_after_ms`, by OpenTelemetry's conventions. */
const attributeName = (field: string): string => `limit.${field.replace(/[A-Z]/g, '_$&').toLowerCase()}`;

/** Puts what befalls a request or a call on its caller's span. */
@Injectable()
export class SpanEvents {
  /** The stream completes at shutdown. */
  constructor(@Inject(RUNTIME) runtime: Runtime) {
    runtime.events.traces.subscribe(addToActiveSpan);
  }
}

function addToActiveSpan({ type, policy, attributes: fields = {} }: TraceEvent): void {
  const span = trace.getActiveSpan();
  if (!span?.isRecording()) return;
  const attributes: Attributes = { 'limit.policy': policy };
  for (const [field, value] of Object.entries(fields)) {
    // A call that can never pass has an infinite delay, which exporters that write JSON would turn into null.
    if (value !== undefined && value !== Infinity) attributes[attributeName(field)] = value;
  }
  span.addEvent(`limit.${type}`, attributes);
}
