import type { LimitSettings } from '../config/limit-schema.js';
import type { Choice } from '../nest/guard/limit-catalogue.js';

const UNITS = [
  ['day', 86_400_000],
  ['hour', 3_600_000],
  ['minute', 60_000],
  ['second', 1000],
] as const;

/** One line of Markdown for an API's clients. */
export function lineOn(choices: readonly Choice[]): string {
  const texts = choices.map((choice) =>
    typeof choice === 'function'
      ? 'a limit that depends on the request'
      : `${termsOf(choice.declared.settings)} (${codeSpan(choice.name)})`,
  );
  return `Rate limit${texts.length > 1 ? 's' : ''}: ${texts.join('; ')}.`;
}

function termsOf(settings: LimitSettings): string {
  const { burst, key, cost, skipIf, lookup } = settings;
  const terms = [
    allowanceOf(settings),
    burst !== undefined && `in bursts of up to ${burst}`,
    key === 'global' ? 'for all clients together' : key === 'ip' ? 'for each IP address' : 'for each client',
    typeof cost === 'function'
      ? 'at a cost that depends on the request'
      : cost !== 1 && `at a cost of ${cost}`,
    skipIf && 'with exceptions',
    lookup && 'unless the client has its own limit',
  ];
  return terms.filter(Boolean).join(', ');
}

function allowanceOf({ algorithm, rate, maxConcurrent, timeZone = 'UTC', anchor }: LimitSettings): string {
  if (!rate) return `${maxConcurrent} at a time`;
  if (algorithm !== 'calendar-window') return `${rate.count} per ${periodOf(rate.periodMs)}`;
  if (!anchor) return `${rate.count} per calendar ${rate.unit} in ${timeZone}`;
  const start = new Date(anchor.time).toISOString().slice(0, 16).replace('T', ' ');
  return `${rate.count} per ${rate.unit} from ${start} ${anchor.isLocal ? timeZone : 'UTC'}`;
}

function periodOf(periodMs: number): string {
  const [unit, unitMs] = UNITS.find(([, unitMs]) => periodMs % unitMs === 0) ?? ['millisecond', 1];
  return periodMs === unitMs ? unit : `${periodMs / unitMs} ${unit}s`;
}

/** Neither a backtick nor a new line in a name may end the span. */
const codeSpan = (name: string): string => `\`${name.replaceAll('`', "'").replace(/\s+/g, ' ')}\``;
