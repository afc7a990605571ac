export { ManualClock } from './manual-clock.js';
export { type ConformanceCheck, storageConformance, type StorageFactory } from './storage-conformance.js';
