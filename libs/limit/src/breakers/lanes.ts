export { readCircuitKey as readLaneKey } from './circuit-key.js';
export type { Partition as Lane } from './partition.js';
