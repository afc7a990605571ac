import { type DynamicModule, Module, type OnApplicationShutdown, type OnModuleInit } from '@nestjs/common';
import { parse } from '../config/problems.js';
import { fields, withMethod } from '../config/values.js';
import { Counters, METRICS } from '../metrics/metrics.js';
import { needsRegister } from '../nest/tokens.js';

/** A `Registry` of `prom-client` or of `@prometheus-io/client`. Neither's types need be installed. */
export interface PrometheusRegistry {
  registerMetric(metric: never): void;
  removeSingleMetric(name: string): void;
}

/** The options of `LimitPrometheusModule`. */
export interface LimitPrometheusOptions {
  /** Where the metrics go. Default: prom-client's global registry. */
  registry?: PrometheusRegistry;
}

const optionsSchema = fields({
  registry: withMethod<PrometheusRegistry>(
    'registerMetric',
    "prom-client's Registry, or that of @prometheus-io/client",
  ).optional(),
});

/** A metric as both clients' registries read one, so that neither client has to be loaded. */
function collectorOf(
  { name, kind, unit, help, aggregator, read }: (typeof METRICS)[number],
  counters: Counters,
) {
  return {
    name: name.replaceAll('.', '_') + (unit === 's' ? '_seconds' : '') + (kind === 'counter' ? '_total' : ''),
    type: kind === 'level' ? 'gauge' : kind,
    help,
    aggregator,
    async get(): Promise<object> {
      const values = read(counters).map(([value, labels]) => ({ value, labels }));
      // A registry that writes OpenMetrics takes `_total` off this object's name.
      return { name: this.name, type: this.type, help, aggregator, values };
    },
    /** For `resetMetrics()`. Each scrape reads the counters anew, so there is nothing to reset. */
    reset(): void {},
  };
}

/** One app's metrics in a registry. */
class Collectors implements OnModuleInit, OnApplicationShutdown {
  /** Only what this app added: a name that was already taken is another's to remove. */
  private readonly added: string[] = [];

  constructor(
    private readonly counters: Counters,
    private readonly registry: PrometheusRegistry,
  ) {}

  onModuleInit(): void {
    for (const metric of METRICS) {
      const collector = collectorOf(metric, this.counters);
      this.registry.registerMetric(collector as never);
      this.added.push(collector.name);
    }
  }

  onApplicationShutdown(): void {
    for (const name of this.added.splice(0)) this.registry.removeSingleMetric(name);
  }
}

/** Reports the limits and breakers through `prom-client` or `@prometheus-io/client`. It serves no endpoint. */
@Module({ providers: [needsRegister(Collectors, 'LimitPrometheusModule')] })
export class LimitPrometheusModule {
  /** Adds the metrics to a registry when the app starts, and removes them when it closes. */
  static register(options: LimitPrometheusOptions = {}): DynamicModule {
    const { registry } = parse(optionsSchema, options, 'LimitPrometheusModule');
    const useFactory = async (counters: Counters): Promise<Collectors> =>
      new Collectors(counters, registry ?? (await globalRegistry()));
    return {
      module: LimitPrometheusModule,
      providers: [Counters, { provide: Collectors, inject: [Counters], useFactory }],
    };
  }
}

async function globalRegistry(): Promise<PrometheusRegistry> {
  try {
    return (await import('prom-client')).register;
  } catch (cause) {
    throw new Error(
      'LimitPrometheusModule cannot load prom-client. Install it, or pass the registry of @prometheus-io/client: register({ registry })',
      { cause },
    );
  }
}
