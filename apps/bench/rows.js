// What is measured, and what each figure must reach.
import * as breakers from './rows/breakers.js';
import * as fleet from './rows/fleet.js';
import * as limits from './rows/limits.js';

export { OURS } from './rows/kinds.js';

const all = (kind) => [limits, breakers, fleet].flatMap((area) => area[kind] ?? []);

export const [races, growths, gauges] = ['races', 'growths', 'gauges'].map(all);
