export { addRateLimits } from './add-rate-limits.js';
