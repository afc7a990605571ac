import type { OnApplicationBootstrap, OnApplicationShutdown } from '@nestjs/common';
import { type MeterProvider, metrics, type ObservableCallback } from '@opentelemetry/api';
import type { Counters } from '../metrics/counters.js';
import { METRICS } from '../metrics/metrics.js';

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
export class Instruments implements OnApplicationBootstrap, OnApplicationShutdown {
  private readonly removals: (() => void)[] = [];

  constructor(
    private readonly counters: Counters,
    private readonly provider: MeterProvider = metrics,
  ) {}

  /** The last hook of start-up, so that another module may have set the global provider in an earlier one. */
  onApplicationBootstrap(): void {
    const meter = this.provider.getMeter('nestjs-limit');
    for (const metric of METRICS) {
      const { name, kind, unit, description } = metric;
      const instrument = meter[FACTORIES[kind]](name, { unit, description });
      const observe: ObservableCallback = (result) => {
        for (const [value, labels] of metric.read(this.counters)) result.observe(value, attributesOf(labels));
      };
      instrument.addCallback(observe);
      this.removals.push(() => instrument.removeCallback(observe));
    }
  }

  onApplicationShutdown(): void {
    for (const remove of this.removals.splice(0)) remove();
  }
}
