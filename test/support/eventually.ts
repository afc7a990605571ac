export { eventually } from '../../harness/eventually.js';
