import { z } from 'zod';
import type { TransitionReason } from '../../events.js';
import { fromJson } from '../../storage/message-bus.js';

/** What the fields of the shared state begin with. */
export const [CIRCUIT, CHANGE] = ['circuit:', 'change:'];

const record = z.object({
  id: z.string(),
  state: z.enum(['closed', 'open']),
  reason: z.string().transform((reason) => reason as TransitionReason),
  at: z.number(),
  openForMs: z.number(),
  probeAt: z.number(),
  failedBy: z.string().optional().catch(undefined),
  hasVolunteer: z.boolean().catch(false),
  yielding: z.array(z.string()).optional().catch(undefined),
  force: z
    .object({ state: z.enum(['open', 'closed']), endsAt: z.number() })
    .optional()
    .catch(undefined),
  expiresAt: z.number().catch(Infinity),
});

/** It must accept the same records as the circuit's script, or the two would disagree on the state. */
export const recordSchema = record.or(
  record.extend({
    state: z.literal('half-open'),
    probes: z.number(),
    passed: z.number(),
    leases: z.looseObject({}),
  }),
);

export const changeSchema = z.object({
  stamp: z.string(),
  at: z.number(),
  endsAt: z.number(),
  expiresAt: z.number(),
  value: z.unknown(),
});

const expiring = z.object({ expiresAt: z.number() });

/** An entry that names no expiry stays. */
export const expiryOf = (text: string): number =>
  expiring.safeParse(fromJson(text)).data?.expiresAt ?? Infinity;
