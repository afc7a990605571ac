import { value } from '../config/values.js';
import { wellFormed } from './stored-key.js';

/** Changes whenever a released key or value would be read differently. */
const FORMAT = 1;

/** The option of every shared storage. */
export const namespaceField = value(
  "the service's name, in a second argument such as (url, { namespace: 'orders' }); apps with the same one share their limits",
  (input) => (typeof input === 'string' ? input.trim() : undefined),
);

/** Begins every key and channel. The encoded namespace has no colon, so no two namespaces meet. */
export const prefixOf = (namespace: string): string =>
  `limit:${encodeURIComponent(wellFormed(namespace))}:${FORMAT}:`;
