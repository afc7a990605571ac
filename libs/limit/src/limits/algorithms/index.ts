import type { AlgorithmName } from '../../config/limit-options.js';
import type { Algorithm } from '../../storage/rule.js';
import { calendarWindow } from './calendar-window.js';
import { fixedWindow } from './fixed-window.js';
import { leakyBucket } from './leaky-bucket.js';
import { slidingWindow } from './sliding-window.js';
import { slots } from './slots.js';
import { tokenBucket } from './token-bucket.js';

export const ALGORITHMS: Readonly<Record<AlgorithmName | 'slots', Algorithm>> = {
  'token-bucket': tokenBucket,
  'leaky-bucket': leakyBucket,
  'fixed-window': fixedWindow,
  'sliding-window': slidingWindow,
  'calendar-window': calendarWindow,
  slots,
};
