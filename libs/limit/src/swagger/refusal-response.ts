import type { HeaderStyle } from '../config/module-options.js';
import { RateLimitException } from '../exceptions.js';

const integer = (description: string) => ({ description, schema: { type: 'integer' } });
const text = (description: string) => ({ description, schema: { type: 'string' } });

const POLICY = 'For each limit, its quota (`q`) in a window of `w` seconds.';

const HEADERS: Record<HeaderStyle, object> = {
  'x-ratelimit': {
    'X-RateLimit-Limit': integer('The most that the tightest limit allows at once.'),
    'X-RateLimit-Remaining': integer('What is left of that.'),
    'X-RateLimit-Reset': integer('Seconds until all of it is available again.'),
  },
  'draft-10': {
    RateLimit: text('For each limit, what remains (`r`) for the next `t` seconds.'),
    'RateLimit-Policy': text(POLICY),
  },
  'draft-12': {
    RateLimit: text('For each limit, what is available (`a`) for the next `w` seconds.'),
    'RateLimit-Policy': text(POLICY),
  },
};

const EXAMPLE = new RateLimitException('', 30_000).getResponse();

const BODY = {
  title: 'RateLimitError',
  type: 'object',
  required: ['statusCode', 'code', 'message'],
  properties: {
    statusCode: { type: 'integer', enum: [EXAMPLE.statusCode] },
    code: { type: 'string', enum: [EXAMPLE.code, new RateLimitException('', Infinity, true).code] },
    message: { type: 'string' },
    retryAfter: { type: 'integer', description: 'Seconds to wait. Absent if the request can never pass.' },
  },
};

/** The 429 of a limited operation. Each is a copy, so that a caller can edit one alone. */
export const refusalResponse = (styles: readonly HeaderStyle[]): { headers: object } =>
  structuredClone({
    description: 'Too many requests: a rate limit refused this one.',
    headers: Object.assign(
      { 'Retry-After': integer('Seconds to wait before trying again.') },
      ...styles.map((style) => HEADERS[style]),
    ),
    content: { 'application/json': { schema: BODY, example: EXAMPLE } },
  });
