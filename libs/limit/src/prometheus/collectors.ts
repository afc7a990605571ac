import type { OnApplicationShutdown, OnModuleInit } from '@nestjs/common';
import type { Counters } from '../metrics/counters.js';
import { type Metric, METRICS } from '../metrics/metrics.js';

/** A `Registry` of `prom-client` or of `@prometheus-io/client`. Neither's types need be installed. */
export interface PrometheusRegistry {
  registerMetric(metric: never): void;
  removeSingleMetric(name: string): void;
}

const nameOf = ({ name, unit, kind }: Metric): string =>
  name.replaceAll('.', '_') + (unit === 's' ? '_seconds' : '') + (kind === 'counter' ? '_total' : '');

/** A metric as both clients' registries read one, so that neither client has to be loaded. */
class Collector {
  /** A registry that writes OpenMetrics takes `_total` off it. */
  name: string;
  readonly help: string;
  readonly type: 'counter' | 'gauge' | 'summary';
  /** How the workers of a Node cluster are combined. */
  readonly aggregator: string;

  constructor(
    private readonly metric: Metric,
    private readonly counters: Counters,
  ) {
    this.name = nameOf(metric);
    this.help = metric.description;
    this.type = metric.kind === 'level' ? 'gauge' : metric.kind;
    this.aggregator = metric.worst ?? 'sum';
  }

  async get(): Promise<object> {
    const { name, help, type, aggregator } = this;
    const values = this.metric.read(this.counters).map(([value, labels]) => ({ value, labels }));
    return { name, help, type, aggregator, values };
  }

  /** For `resetMetrics()`. Each scrape reads the counters anew, so there is nothing to reset. */
  reset(): void {}
}

/** @internal One app's metrics in a registry. */
export class Collectors implements OnModuleInit, OnApplicationShutdown {
  /** Only what this app added: a name that was already taken is another's to remove. */
  private readonly added: string[] = [];

  constructor(
    private readonly counters: Counters,
    private readonly registry: PrometheusRegistry,
  ) {}

  onModuleInit(): void {
    for (const metric of METRICS) {
      const collector = new Collector(metric, this.counters);
      this.registry.registerMetric(collector as never);
      this.added.push(collector.name);
    }
  }

  onApplicationShutdown(): void {
    for (const name of this.added.splice(0)) this.registry.removeSingleMetric(name);
  }
}
