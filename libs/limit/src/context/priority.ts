/** How much a request matters. Lower priorities are refused first. */
export type PriorityLevel = 'critical' | 'normal' | 'low';

/** Highest first. */
export const PRIORITIES: readonly PriorityLevel[] = ['critical', 'normal', 'low'];
