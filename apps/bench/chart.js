// The manual's two charts, as SVG.
import { compare, number } from './report.js';

const [WIDTH, LEFT, RIGHT, TOP, LINE] = [820, 330, 750, 58, 22];

// The chart paints its own background, so it is legible even where the page's theme is not the system's.
const STYLE = `
  svg { --paper: #fff; --ink: #1f2328; --grid: #d1d9e0; --ahead: #2f7ed8; --behind: #c96a12 }
  @media (prefers-color-scheme: dark) {
    svg { --paper: #0d1117; --ink: #e6edf3; --grid: #3d444d; --ahead: #4493f8; --behind: #db8b2a }
  }
  text { font: 13px system-ui, sans-serif; fill: var(--ink) }
  .work { font-weight: 600 }
  .paper { fill: var(--paper) } .ahead { fill: var(--ahead) } .behind { fill: var(--behind) }
  .grid { stroke: var(--grid) } .ink { stroke: var(--ink) }`;

const TITLE = 'Speed of nestjs-limit as a multiple of each peer’s (median and middle half of the turns)';

const svg = (title, height, shapes) =>
  [
    `<svg xmlns="http://www.w3.org/2000/svg" width="${WIDTH}" viewBox="0 0 ${WIDTH} ${height}" role="img">`,
    `<title>${title}</title>`,
    `<style>${STYLE}\n</style>`,
    '<rect class="paper" width="100%" height="100%" rx="6"/>',
    `<text class="work" x="12" y="24">${title}</text>`,
    ...shapes,
    '</svg>\n',
  ].join('\n');

/** The races as bars on a logarithmic scale that start at 1×, so that a faster peer's bar points left. */
export function chart(races) {
  const groups = races.map(({ work, entrants: [ours, ...peers] }) => ({
    work,
    bars: peers.map(({ label, rates }) => ({ label, ...compare(ours.rates, rates) })),
  }));
  const ends = groups.flatMap(({ bars }) => bars.flatMap(({ low, high }) => [low, high]));
  const least = Math.floor(Math.log2(Math.min(0.5, ...ends)));
  const most = Math.ceil(Math.log2(Math.max(2, ...ends)));
  const x = (ratio) => Math.round(LEFT + ((Math.log2(ratio) - least) / (most - least)) * (RIGHT - LEFT));

  const shapes = [];
  let y = TOP;
  for (const { work, bars } of groups) {
    shapes.push(`<text class="work" x="12" y="${(y += LINE)}">${work}</text>`);
    for (const { label, ratio, low, high } of bars) {
      const [from, to] = [x(Math.min(1, ratio)), x(Math.max(1, ratio))];
      shapes.push(
        `<text x="28" y="${(y += LINE)}">${label}</text>`,
        `<rect class="${ratio < 1 ? 'behind' : 'ahead'}" x="${from}" y="${y - 12}" width="${to - from}" height="14"/>`,
        `<path class="ink" d="M${x(low)} ${y - 5}H${x(high)}"/>`,
        `<text x="${x(Math.max(1, high)) + 6}" y="${y}">${number(ratio)}×</text>`,
      );
    }
    y += 6;
  }

  const grid = Array.from({ length: most - least + 1 }, (_, i) => 2 ** (least + i)).flatMap((tick) => [
    `<path class="${tick === 1 ? 'ink' : 'grid'}" d="M${x(tick)} ${TOP}V${y}"/>`,
    // There is room to label every other line.
    ...(Math.log2(tick) % 2 === 0
      ? [`<text x="${x(tick)}" y="${TOP - 6}" text-anchor="middle">${tick}×</text>`]
      : []),
  ]);

  return svg(TITLE, y + 12, [...grid, ...shapes]);
}

/** Each entrant's line, in the rows' order. Dashes tell them apart where colour does not. */
const PENS = [
  'stroke="var(--ahead)" stroke-width="3.5"',
  'stroke="var(--ink)" stroke-width="1.5"',
  'stroke="var(--behind)" stroke-width="2" stroke-dasharray="7 4"',
  'stroke="#2da44e" stroke-width="2.5" stroke-dasharray="2 4"',
];

/** Goodput against load, in a panel for each row. */
export function goodputChart(curves) {
  const [top, bottom] = [84, 284];
  const width = WIDTH / curves.length;
  const y = (goodput) => Math.round(bottom - goodput * (bottom - top));

  const panels = curves.flatMap(({ work, loads, entrants }, panel) => {
    const most = Math.max(...loads);
    const x = (load) => Math.round(panel * width + 54 + (load / most) * (width - 78));
    const lines = entrants.map(({ points }, i) => {
      const corners = points.map(({ load, goodput }) => `${x(load)},${y(goodput)}`);
      return `<polyline fill="none" stroke-linejoin="round" ${PENS[i]} points="${corners.join(' ')}"/>`;
    });
    return [
      `<text x="${x(0)}" y="${top - 26}">${work}</text>`,
      ...[0, 0.25, 0.5, 0.75, 1].flatMap((share) => [
        `<path class="grid" d="M${x(0)} ${y(share)}H${x(most)}"/>`,
        `<text x="${x(0) - 6}" y="${y(share) + 4}" text-anchor="end">${100 * share}%</text>`,
      ]),
      ...Array.from(
        { length: most + 1 },
        (_, load) => `<text x="${x(load)}" y="${bottom + 20}" text-anchor="middle">${load}×</text>`,
      ),
      `<text x="${x(most / 2)}" y="${bottom + 40}" text-anchor="middle">Offered load, as a multiple of capacity</text>`,
      ...lines.toReversed(),
    ];
  });

  let left = 54;
  const legend = curves[0].entrants.flatMap(({ label }, i) => {
    const from = left;
    left += 76 + 7 * label.length;
    return [
      `<path ${PENS[i]} d="M${from} ${bottom + 66}h30"/>`,
      `<text x="${from + 38}" y="${bottom + 70}">${label}</text>`,
    ];
  });

  return svg('Work answered within a second, as a share of capacity', bottom + 88, [...panels, ...legend]);
}
