import {
  type DynamicModule,
  Module,
  type OnApplicationBootstrap,
  type OnApplicationShutdown,
} from '@nestjs/common';
import {
  type Attributes,
  type MeterProvider,
  metrics,
  type ObservableCallback,
  trace,
} from '@opentelemetry/api';
import { parse } from '../config/problems.js';
import { fields, withMethod } from '../config/values.js';
import type { TraceEvent } from '../events.js';
import { Counters, METRICS } from '../metrics/metrics.js';
import { needsRegister } from '../nest/tokens.js';

/** The options of `LimitOtelModule`. */
export interface LimitOtelOptions {
  /** Where the metrics go. Default: the global provider, as it stands when the app starts. */
  meterProvider?: MeterProvider;
}

const optionsSchema = fields({
  meterProvider: withMethod<MeterProvider>('getMeter', "OpenTelemetry's MeterProvider").optional(),
});

/** `retryAfterMs` is `limit.retry_after_ms`, by OpenTelemetry's conventions. */
const attributeName = (field: string): string => `limit.${field.replace(/[A-Z]/g, '_$&').toLowerCase()}`;

/** Puts what befalls a request or a call on its caller's span. */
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

const FACTORIES = {
  counter: 'createObservableCounter',
  level: 'createObservableUpDownCounter',
  gauge: 'createObservableGauge',
  summary: 'createObservableGauge',
} as const;

/** OpenTelemetry has no instrument for a summary, and Prometheus allows the label `quantile` on nothing else. */
const attributesOf = ({ quantile, ...labels }: Record<string, string>): Record<string, string> =>
  quantile ? { ...labels, percentile: String(Math.round(100 * Number(quantile))) } : labels;

/** One app's observable instruments. They read the counters at each collection. */
class Instruments implements OnApplicationBootstrap, OnApplicationShutdown {
  private readonly removals: (() => void)[] = [];

  constructor(
    private readonly counters: Counters,
    private readonly provider: MeterProvider = metrics,
  ) {
    // The stream completes at shutdown.
    counters.runtime.events.traces.subscribe(addToActiveSpan);
  }

  /** The last hook of start-up, so that another module may have set the global provider in an earlier one. */
  onApplicationBootstrap(): void {
    const meter = this.provider.getMeter('nestjs-limit');
    for (const { name, kind, unit, help, read } of METRICS) {
      const instrument = meter[FACTORIES[kind]](name, { unit, description: help });
      const observe: ObservableCallback = (result) => {
        for (const [value, labels] of read(this.counters)) result.observe(value, attributesOf(labels));
      };
      instrument.addCallback(observe);
      this.removals.push(() => instrument.removeCallback(observe));
    }
  }

  onApplicationShutdown(): void {
    for (const remove of this.removals.splice(0)) remove();
  }
}

/** Reports metrics and span events through `@opentelemetry/api`. It sets up no SDK and no exporter. */
@Module({ providers: [needsRegister(Instruments, 'LimitOtelModule')] })
export class LimitOtelModule {
  /** Observes the counters from the app's start until it closes. */
  static register(options: LimitOtelOptions = {}): DynamicModule {
    const { meterProvider } = parse(optionsSchema, options, 'LimitOtelModule');
    const useFactory = (counters: Counters): Instruments => new Instruments(counters, meterProvider);
    return {
      module: LimitOtelModule,
      providers: [Counters, { provide: Instruments, inject: [Counters], useFactory }],
    };
  }
}
