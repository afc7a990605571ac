// What a replica does about the fleet's record of a circuit.
import { type FleetMessage, type FleetRecord, NO_RECORD } from '../../storage/fleet.js';
import type { Circuit } from '../circuit/circuit.js';

/** Brings the local circuit into the record's state. */
export function adopt(local: Circuit, record: FleetRecord, previous: FleetRecord | undefined): void {
  const { state, reason, openForMs } = record;
  const isNew = record.id !== (previous?.id ?? NO_RECORD);
  // A quick probe can begin and end between two readings. Subscribers still see each legal step.
  if (isNew && previous?.state === 'open' && local.state === 'open' && reason.startsWith('probe-')) {
    local.halfOpen(openForMs, 'fleet');
  }
  if (state === 'closed') {
    if (isNew) local.close(reason, 'fleet');
    return;
  }
  if (state === 'open' || local.state === 'closed')
    local.open(openForMs, record.probeInMs(), reason, 'fleet');
  if (state === 'half-open' && local.state === 'open') local.halfOpen(openForMs, 'fleet');
}

/**
 * Writes an open record again that Redis has lost, so that all close together. The probe is due by the lost record,
 * not by our own probes since: they may have failed only here.
 */
export function reopening(lost: FleetRecord): FleetMessage {
  const { id, reason, openForMs } = lost;
  const probeInMs = lost.state === 'open' ? Math.max(0, lost.probeInMs()) : 0;
  return { type: 'reopen', id, reason, openForMs, probeInMs };
}

/** A replica whose probe has lately failed lets others go first, so that sick ones cannot keep the circuit open. */
export const mustYield = (record: FleetRecord, replica: string): boolean =>
  (record.hasVolunteer && record.failedBy === replica) || (record.yielding?.includes(replica) ?? false);

/** Whether the replica whose probe failed has yet to learn that this one is there to take the next. */
export const needsVolunteer = ({ failedBy, hasVolunteer }: FleetRecord, replica: string): boolean =>
  failedBy !== undefined && failedBy !== replica && !hasVolunteer;
