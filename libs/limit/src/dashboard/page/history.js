export const SECONDS = 120;
/** Figures are averaged over this many seconds, so that they can be read before they change. */
const RECENT = 5;

/** The rates of one limit or breaker, a second at a time. A second without a view is `null`. */
export class History {
  seconds = Array.from({ length: SECONDS }, () => null);
  /** By outcome, whether or not a series shows it. */
  #outcomes = [];

  constructor(series) {
    this.series = series;
  }

  add(perSecond, missedSeconds) {
    const rates = this.series.map(({ outcomes }) => outcomes.reduce((sum, each) => sum + perSecond[each], 0));
    const gap = Array.from({ length: Math.min(missedSeconds, SECONDS) }, () => null);
    this.seconds = [...this.seconds, ...gap, rates].slice(-SECONDS);
    this.#outcomes = [...this.#outcomes, perSecond].slice(-SECONDS);
  }

  hasAny(outcome, seconds = SECONDS) {
    return this.#outcomes.slice(-seconds).some((second) => second[outcome] > 0);
  }

  /** The recent rate of one outcome. */
  rateOf(outcome) {
    const seconds = this.#outcomes.slice(-RECENT);
    return seconds.reduce((sum, second) => sum + second[outcome] / seconds.length, 0);
  }

  /** For each series, each second's rate on top of those of the series before it. */
  stacks() {
    return this.series.map((_, index) =>
      this.seconds.map((rates) => rates?.slice(0, index + 1).reduce((sum, rate) => sum + rate) ?? null),
    );
  }

  /** The recent rate of each series. */
  recent() {
    const known = this.seconds.slice(-RECENT).filter(Boolean);
    return this.series.map((_, index) => known.reduce((sum, rates) => sum + rates[index] / known.length, 0));
  }
}
