export type { PrometheusRegistry } from './collectors.js';
export { LimitPrometheusModule, type LimitPrometheusOptions } from './prometheus.module.js';
