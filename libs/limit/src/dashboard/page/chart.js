import { number } from './format.js';
import { SECONDS } from './history.js';
import uPlot from './uplot.js';

const AGES = Array.from({ length: SECONDS }, (_, index) => index + 1 - SECONDS);
/** A new page's chart spans this many seconds, and widens as it fills. */
const FIRST_SPAN = 30;
/** The pixels that a label of the time axis needs, with a gap to the next. */
const LABEL_WIDTH = 64;
/** The pixels left of the bars, for the scale of rates. */
const SCALE_WIDTH = 36;

/** Read at each drawing, so that the chart follows a change between light and dark. */
const colour = (name) => () => getComputedStyle(document.body).getPropertyValue(`--${name}`);
const axis = { stroke: colour('muted'), font: '11px system-ui, sans-serif', ticks: { show: false } };

const sizeOf = ({ clientWidth, clientHeight }) => ({ width: clientWidth, height: clientHeight });

/** A round number at or above the highest bar. */
function ceiling(highest) {
  const power = 10 ** Math.floor(Math.log10(Math.max(highest, 2)));
  return power * [1, 2, 3, 4, 6, 8, 10].find((step) => step * power >= Math.max(highest, 2));
}

/** Round ages to label: at most three, and no more than fit side by side. */
function labelledAges(span, width) {
  const closest = span * Math.max(1 / 4, LABEL_WIDTH / width);
  const step = [10, 20, 30].find((seconds) => seconds >= closest) ?? 60;
  return AGES.filter((age) => age < 0 && age % step === 0 && age > 5 - span);
}

/** Stacked bars, one for each second. `onPoint` gets the index of the second under the pointer, or `null`. */
export class Chart {
  #span = FIRST_SPAN;

  constructor(container, series, onPoint) {
    const paths = uPlot.paths.bars({ size: [1, Infinity] });
    const bars = series.map(({ tone }) => ({
      paths,
      fill: colour(`${tone}-fill`),
      width: 0,
      points: { show: false },
    }));
    const options = {
      ...sizeOf(container),
      padding: [8, 0, 0, 0],
      legend: { show: false },
      cursor: { y: false, points: { show: false }, drag: { x: false } },
      scales: {
        x: { time: false, range: () => [0.5 - this.#span, 0.5] },
        y: { range: (_plot, _lowest, highest) => [0, ceiling(highest ?? 0)] },
      },
      axes: [
        {
          ...axis,
          size: 20,
          grid: { show: false },
          splits: ({ width }) => labelledAges(this.#span, width - SCALE_WIDTH),
          values: (_plot, ages) => ages.map((age) => `${-age} s ago`),
        },
        {
          ...axis,
          size: SCALE_WIDTH,
          grid: { stroke: colour('line'), width: 1 },
          splits: (_plot, _axis, _lowest, top) => [0, top / 2, top],
          values: (_plot, splits) => splits.map(number),
        },
      ],
      // Each bar reaches from the axis to the top of its part of the stack, so the tallest is drawn first.
      series: [{}, ...bars.toReversed()],
      hooks: { setCursor: [({ cursor }) => onPoint(cursor.idx)] },
    };
    this.plot = new uPlot(options, [AGES, ...series.map(() => [])], container);
    this.resizing = new ResizeObserver(() => this.plot.setSize(sizeOf(container)));
    this.resizing.observe(container);
  }

  draw(history) {
    this.#span = Math.max(FIRST_SPAN, SECONDS - history.seconds.findIndex(Boolean));
    this.plot.setData([AGES, ...history.stacks().toReversed()]);
  }

  destroy() {
    this.resizing.disconnect();
    this.plot.destroy();
  }
}
