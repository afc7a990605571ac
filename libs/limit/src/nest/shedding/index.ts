export type { SheddingOptions, SheddingOverride } from '../../config/module-options.js';
export { OverloadedException } from '../../exceptions.js';
export type { PriorityLevel } from '../../context/request-context.js';
export { LoadShedding, type SheddingStats } from '../../shedding/load-shedding.js';
export { LoadGroup, Priority, type PrioritySelector, SkipLoadShedding } from './decorators.js';
export { UseLoadShedding } from './enhancer.js';
