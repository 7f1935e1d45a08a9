export interface Bar {
  name: string;
  ratio: number;
  target: number;
}

const WIDTH = 680;
const [LEFT, RIGHT, TOP, ROW_HEIGHT] = [215, 620, 62, 26];
/** The chart has its own background, so it is readable when the page's theme differs from the system's. */
const STYLE = `
  svg { font: 13px system-ui, sans-serif; --paper: #fff; --ink: #1f2328; --faint: #59636e; --rule: #d1d9e0; --bar: #54aeff }
  @media (prefers-color-scheme: dark) {
    svg { --paper: #0d1117; --ink: #f0f6fc; --faint: #9198a1; --rule: #3d444d; --bar: #1f6feb }
  }
  text { fill: var(--ink, #1f2328) } .faint { fill: var(--faint, #59636e) }
  .paper { fill: var(--paper, #fff) } .bar { fill: var(--bar, #54aeff) }
  .rule { stroke: var(--rule, #d1d9e0) } .target { stroke: var(--ink, #1f2328); stroke-width: 2 }
`;

/** Returns an SVG with one bar per ratio, on a logarithmic scale from 1, and a marker at each target. */
export function renderChart(title: string, bars: readonly Bar[]): string {
  const maxRatio = Math.max(...bars.flatMap(({ ratio, target }) => [ratio, target]));
  const scaleX = (ratio: number): number =>
    Math.round(LEFT + ((RIGHT - LEFT) * Math.log(Math.max(1, ratio))) / Math.log(maxRatio));
  const bottom = TOP + bars.length * ROW_HEIGHT;
  const height = bottom + 30;
  const gridLines = [1, 3, 10, 30, 100, 300]
    .filter((tick) => tick <= maxRatio)
    .flatMap((tick) => [
      `<path class="rule" d="M${scaleX(tick)} ${TOP - 4}V${bottom}"/>`,
      `<text class="faint" x="${scaleX(tick)}" y="${bottom + 17}" text-anchor="middle">${tick}×</text>`,
    ]);
  const rows = bars.flatMap(({ name, ratio, target }, index) => {
    const y = TOP + index * ROW_HEIGHT;
    return [
      `<text x="${LEFT - 10}" y="${y + 15}" text-anchor="end">${name}</text>`,
      `<rect class="bar" x="${LEFT}" y="${y + 3}" width="${scaleX(ratio) - LEFT}" height="16"/>`,
      `<path class="target" d="M${scaleX(target)} ${y}v22"/>`,
      `<text x="${scaleX(Math.max(ratio, target)) + 7}" y="${y + 15}">${ratio.toFixed(1)}×</text>`,
    ];
  });
  return [
    `<svg xmlns="http://www.w3.org/2000/svg" width="${WIDTH}" height="${height}" viewBox="0 0 ${WIDTH} ${height}" role="img">`,
    `<title>${title}</title>`,
    `<style>${STYLE}</style>`,
    `<rect class="paper" width="${WIDTH}" height="${height}" rx="6"/>`,
    `<text x="16" y="24" font-weight="600">${title}</text>`,
    `<text class="faint" x="16" y="43">The scale is logarithmic, and a mark shows each target.</text>`,
    ...gridLines,
    ...rows,
    "</svg>\n",
  ].join("\n");
}
