import ms from 'ms';
import { z } from 'zod';
import { asLiteral, isRecord, isUnset, nameOptions } from './literal.js';

export { isPlainObject, isUnset } from './literal.js';

/** Percentages are kept in parts per million, so that rules compare integers. */
export const MILLION = 1_000_000;
export const DAY_MS = 86_400_000;
/** No duration is longer, and so no block or expiry. */
export const CENTURY_MS = 36_500 * DAY_MS;
const LONGEST_TEXT = 100;
const NUMBER = /^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$/;

/** Advice on a value that is wrong in a particular way. */
export class Advice {
  constructor(readonly text: string) {}
}

/** Much of the world writes a thousand as `1.000`. Nobody pads a fraction so, and it is easily written otherwise. */
function doubtfulPoint(input: unknown): Advice | undefined {
  const [number] = /(?<![\d.])[1-9]\d{0,2}\.\d\d0(?= ?(\/|per|ms|mill)|$)/.exec(textOf(input)) ?? [];
  return number
    ? new Advice(`this is ambiguous: write ${number.replace('.', '')} or ${Number(number)}`)
    : undefined;
}

/** A schema for one value. `read` gives `undefined`, or particular advice, for a bad one. */
export function value<T>(expected: string, read: (input: unknown) => T | Advice | undefined): z.ZodType<T> {
  return z.unknown().transform((input, context) => {
    const result = doubtfulPoint(input) ?? read(input);
    if (result !== undefined && !(result instanceof Advice)) return result;
    const message = (result as Advice | undefined)?.text ?? `expected ${expected}`;
    context.issues.push({ code: 'custom', input, message });
    return z.NEVER;
  });
}

type Computed = (...args: unknown[]) => unknown;

/** What `read` takes, or a function that gives it for each call. */
export const orFunction = <T>(
  expected: string,
  read: (input: unknown) => T | undefined,
): z.ZodType<T | Computed> =>
  value<T | Computed>(expected, (input) => (typeof input === 'function' ? (input as Computed) : read(input)));

/** Text without its case and stray spaces; `''` for anything else. */
export function textOf(input: unknown): string {
  const isText = typeof input === 'string' && input.length <= LONGEST_TEXT;
  return isText ? input.trim().toLowerCase().replace(/\s+/g, ' ') : '';
}

/** `NaN` for anything but a number or a number as text. */
export function numberOf(input: unknown): number {
  if (typeof input === 'number') return input;
  const text = textOf(input);
  if (text === 'infinity') return Infinity;
  return NUMBER.test(text) ? Number(text) : NaN;
}

/** `NaN` for anything but a duration, which may be negative here. */
export function millisecondsOf(input: unknown): number {
  const number = numberOf(input);
  if (!Number.isNaN(number)) return number;
  const text = textOf(input);
  // Fifteen digits drop the binary noise of a product such as 1.1 × 1000.
  return text ? Number(ms(text as ms.StringValue)?.toPrecision(15)) : NaN;
}

export const isOff = (input: unknown): boolean => input === false || textOf(input) === 'false';

export const within = (number: number, least: number, most: number): number | undefined =>
  number >= least && number <= most ? number : undefined;

const DURATION = "milliseconds or text such as '250ms', '1.5s' or '5 min', up to 100 years";

export const duration = value(`a duration: ${DURATION}`, (input) =>
  within(millisecondsOf(input), 0, CENTURY_MS),
);

export const positiveDuration = value(`a duration of at least 1 ms: ${DURATION}`, (input) =>
  within(millisecondsOf(input), 1, CENTURY_MS),
);

/** Off is 0. */
export const durationOrOff = value(`false, or a duration: ${DURATION}`, (input) =>
  isOff(input) ? 0 : within(millisecondsOf(input), 0, CENTURY_MS),
);

export const longestWait = value(`Infinity, or a duration: ${DURATION}`, (input) =>
  isOff(input) ? 0 : within(millisecondsOf(input), 0, Infinity),
);

export const amount = (least: number): z.ZodType<number> =>
  value(`a number of at least ${least}`, (input) => within(numberOf(input), least, Number.MAX_SAFE_INTEGER));

export function wholeNumberOf(
  input: unknown,
  least: number,
  most = Number.MAX_SAFE_INTEGER,
): number | undefined {
  const number = numberOf(input);
  return Number.isInteger(number) ? within(number, least, most) : undefined;
}

export const wholeNumber = (least: number, most?: number): z.ZodType<number> =>
  value(`a whole number ${most ? `from ${least} to ${most}` : `of at least ${least}`}`, (input) =>
    wholeNumberOf(input, least, most),
  );

/** Off is `off`, a number that makes the rule moot. */
export const wholeNumberOrOff = (least: number, off: number): z.ZodType<number> =>
  value(`false, or a whole number of at least ${least}`, (input) =>
    isOff(input) ? off : wholeNumberOf(input, least),
  );

export const flag = value('true or false', (input) => {
  if (isOff(input)) return false;
  return input === true || textOf(input) === 'true' || undefined;
});

/** In parts per million. */
export const percentage = (least: number): z.ZodType<number> =>
  value(`a percentage ${least ? 'above 0' : 'from 0'} up to 100, such as '50%'`, (input) => {
    const bare = numberOf(input);
    if (bare > 0 && bare <= 1) {
      return new Advice(`this is ambiguous: write '${bare}%' or '${Number((bare * 100).toPrecision(12))}%'`);
    }
    const percent = Number.isNaN(bare) ? numberOf(textOf(input).replace(/%$/, '')) : bare;
    return within(Math.round((percent * MILLION) / 100), least, MILLION);
  });

export const choiceOf = <T extends string>(choices: readonly T[], input: unknown): T | undefined =>
  choices.find((choice) => choice === textOf(input).replace(/[ _]/g, '-'));

export const quoted = (names: Iterable<string>): string => [...names].map((name) => `'${name}'`).join(', ');

export const choice = <T extends string>(...choices: T[]): z.ZodType<T> =>
  value(`one of ${quoted(choices)}`, (input) => choiceOf(choices, input));

export const callback = <T>(signature: string): z.ZodType<T> =>
  value(`a function, ${signature}`, (input) => (typeof input === 'function' ? (input as T) : undefined));

/** Another library's object, known by a method: `instanceof` fails where two copies of that library are installed. */
export const withMethod = <T>(method: keyof T, expected: string): z.ZodType<T> =>
  value(expected, (input) =>
    typeof (input as T | null)?.[method] === 'function' ? (input as T) : undefined,
  );

/** Leaves lists and maps as they are, for the schema to refuse. */
const withoutUnset = (input: unknown): unknown =>
  isRecord(input)
    ? Object.fromEntries(Object.entries(asLiteral(input)).filter(([, field]) => !isUnset(field)))
    : input;

/** A field that is refused with this advice if it is set. */
export const misplaced = (advice: string): z.ZodOptional<z.ZodNever> => z.never({ error: advice }).optional();

/**
 * An object with only the given fields, where `undefined` and `''` mean not set.
 * `mistakes` has the advice for fields that people are apt to write here.
 */
export function fields<Shape extends z.ZodRawShape>(
  shape: Shape,
  mistakes: Record<string, string> = {},
): z.ZodType<z.output<z.ZodObject<Shape>>> {
  nameOptions(Object.keys(shape));
  const error = ({ code }: { code?: string }): string =>
    `${code === 'unrecognized_keys' ? 'no such field here; the fields are' : 'expected an object with fields among'} ${Object.keys(shape).join(', ')}`;
  const refused = Object.fromEntries(
    Object.entries(mistakes).map(([name, advice]) => [name, misplaced(advice)]),
  );
  return z.preprocess(withoutUnset, z.strictObject({ ...refused, ...shape } as Shape, { error }));
}

/** An object with an entry for each name, where `undefined` and `''` mean no entry. */
export const named = <T>(entry: z.ZodType<T>): z.ZodType<Record<string, T>> =>
  z.preprocess(
    withoutUnset,
    z.record(z.string(), entry, { error: 'expected an object with an entry for each name' }),
  );

/** The same shape with no field required. */
export const optional = <Shape extends z.ZodRawShape>(shape: Shape) => z.object(shape).partial().shape;

/** Off is `undefined`. */
export const unlessOff = <T>(schema: z.ZodType<T>): z.ZodType<T | undefined> =>
  z.preprocess((input) => (isOff(input) ? undefined : input), schema.optional());
