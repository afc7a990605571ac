import { log } from '../../log.js';

/** Nest may change its private parts in any release. What stops working then is told, and the rest goes on. */
export function reportMissing(part: string, consequence: string): void {
  log.error(`This version of Nest has no ${part}, so ${consequence}. Upgrade nestjs-limit`);
}
