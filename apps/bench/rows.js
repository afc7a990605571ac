// What is measured.
import * as breakers from './rows/breakers.js';
import * as fleet from './rows/fleet.js';
import * as limits from './rows/limits.js';
import * as topKeys from './rows/top-keys.js';
import * as overload from './rows/overload.js';

export { OURS } from './rows/kinds.js';

const all = (kind) => [limits, topKeys, breakers, fleet, overload].flatMap((area) => area[kind] ?? []);

export const [races, growths, gauges, surges] = ['races', 'growths', 'gauges', 'surges'].map(all);
