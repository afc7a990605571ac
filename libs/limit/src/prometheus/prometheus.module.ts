import { type DynamicModule, Module } from '@nestjs/common';
import { parse } from '../config/problems.js';
import { fields, withMethod } from '../config/values.js';
import { Counters } from '../metrics/counters.js';
import { needsRegister } from '../nest/tokens.js';
import { Collectors, type PrometheusRegistry } from './collectors.js';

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
