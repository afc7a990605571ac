export {
  LimitPrometheusModule,
  type LimitPrometheusOptions,
  type PrometheusRegistry,
} from './prometheus.module.js';
