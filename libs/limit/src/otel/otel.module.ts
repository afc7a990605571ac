import { type DynamicModule, Module } from '@nestjs/common';
import type { MeterProvider } from '@opentelemetry/api';
import { parse } from '../config/problems.js';
import { fields, withMethod } from '../config/values.js';
import { Counters } from '../metrics/counters.js';
import { needsRegister } from '../nest/tokens.js';
import { Instruments } from './instruments.js';
import { SpanEvents } from './span-events.js';

/** The options of `LimitOtelModule`. */
export interface LimitOtelOptions {
  /** Where the metrics go. Default: the global provider, as it stands when the app starts. */
  meterProvider?: MeterProvider;
}

const optionsSchema = fields({
  meterProvider: withMethod<MeterProvider>('getMeter', "OpenTelemetry's MeterProvider").optional(),
});

/** Reports metrics and span events through `@opentelemetry/api`. It sets up no SDK and no exporter. */
@Module({ providers: [needsRegister(Instruments, 'LimitOtelModule')] })
export class LimitOtelModule {
  /** Observes the counters from the app's start until it closes. */
  static register(options: LimitOtelOptions = {}): DynamicModule {
    const { meterProvider } = parse(optionsSchema, options, 'LimitOtelModule');
    const useFactory = (counters: Counters): Instruments => new Instruments(counters, meterProvider);
    return {
      module: LimitOtelModule,
      providers: [Counters, SpanEvents, { provide: Instruments, inject: [Counters], useFactory }],
    };
  }
}
