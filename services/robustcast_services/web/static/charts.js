// uPlot in the dashboard's colours, with tooltips, marks for incidents, and a heat map.

import * as format from "./format.js";
import { h } from "./parts.js";

const FONT = "12px Inter, system-ui, sans-serif";
const AXIS_WIDTH = 64;

export function colour(name, opacity = 1) {
  const hex = getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
  return (
    hex +
    Math.round(opacity * 255)
      .toString(16)
      .padStart(2, "0")
  );
}

const axis = (options) => ({
  font: FONT,
  labelFont: FONT,
  stroke: colour("muted"),
  grid: { stroke: colour("line", 0.7), width: 1 },
  ticks: { show: false },
  ...options,
});

// Rows as uPlot takes them: the least seconds between ticks, the usual label, and the labels
// where the year, the month and the day change.
const TIME_LABELS = [
  [365 * 86400, "{YYYY}", null, null, null, null, null, null, 1],
  [28 * 86400, "{MMM}", "\n{YYYY}", null, null, null, null, null, 1],
  [86400, "{D} {MMM}", "\n{YYYY}", null, null, null, null, null, 1],
  [60, "{HH}:{mm}", "\n{D} {MMM} {YYYY}", null, "\n{D} {MMM}", null, null, null, 1],
  [0, "{HH}:{mm}:{ss}", "\n{D} {MMM} {YYYY}", null, "\n{D} {MMM}", null, null, null, 1],
];

const overTime = (timezone) => ({
  tzDate: (seconds) => uPlot.tzDate(new Date(seconds * 1000), timezone ?? "Etc/UTC"),
  xAxis: axis({ values: TIME_LABELS, space: 80, size: 42, grid: { show: false } }),
});

/** Holds a plot for as long as it is on the page, at the page's width. */
class ChartBox extends HTMLElement {
  connectedCallback() {
    const plot = (this.plot = this.create(this.clientWidth));
    const fit = () => plot.setSize({ width: this.clientWidth, height: plot.height });
    this.observer = new ResizeObserver(fit);
    this.observer.observe(this);
  }

  disconnectedCallback() {
    this.observer.disconnect();
    this.plot.destroy();
  }
}
customElements.define("chart-box", ChartBox);

/** `describe(index, plot)` gives the tooltip: a title, then `[name, value]` pairs. */
function chart({ xAxis, yAxis, height, draw, describe, ...options }, data) {
  const box = h("chart-box", { style: { height: `${height}px` } });
  const tip = h("div.tip", { hidden: true });
  const showTip = (plot) => {
    const lines = plot.cursor.idx == null ? null : describe(plot.cursor.idx, plot);
    tip.hidden = !lines;
    if (!lines) return;
    const rows = lines.slice(1).filter(Boolean);
    tip.replaceChildren(h("b", lines[0]), ...rows.flatMap((row) => row.map((t) => h("span", t))));
    const { left } = plot.cursor;
    tip.style.left = `${left > plot.over.clientWidth / 2 ? left - tip.offsetWidth - 14 : left + 14}px`;
  };
  const markZoom = ({ scales: { x } }) =>
    box.classList.toggle("zoomed", x.min > data[0][0] || x.max < data[0].at(-1));
  const hooks = { drawAxes: [draw], setCursor: [showTip], setScale: [markZoom] };
  const fixed = { height, hooks, axes: [xAxis, yAxis], legend: { show: false } };
  box.create = (width) => {
    const layout = { width, padding: [20, 28, 0, 0], cursor: { y: false } };
    const plot = new uPlot({ ...fixed, ...layout, ...options }, data, box);
    plot.over.append(tip);
    return plot;
  };
  return box;
}

/** Where on the canvas a value of x lies, or the edge that it is beyond. */
function position(plot, x) {
  const { min, max } = plot.scales.x;
  return plot.valToPos(Math.min(max, Math.max(min, x)), "x", true);
}

/** A mark is `{ from, to, tone, text, fact }`: a span or, with no `to`, a line. `fact` is for tooltips. */
function drawMarks(plot, marks) {
  const { ctx, bbox } = plot;
  const scale = devicePixelRatio;
  const shown = marks
    .filter(({ from, to = from }) => to >= plot.scales.x.min && from <= plot.scales.x.max)
    .map(({ from, to = from, ...mark }) => {
      const [start, end] = [position(plot, from), position(plot, to)];
      return { ...mark, start, width: end - start };
    });
  ctx.save();
  // One path a tone, so that a hundred overlapping incidents are no darker than one.
  for (const tone of new Set(shown.map((mark) => mark.tone).reverse())) {
    const paint = (opacity, size) => {
      ctx.beginPath();
      for (const mark of shown)
        if (mark.tone === tone) ctx.rect(mark.start, bbox.top, ...size(mark));
      ctx.fillStyle = colour(tone, opacity);
      ctx.fill();
    };
    paint(0.08, (mark) => [mark.width, bbox.height]);
    paint(0.35, () => [scale, bbox.height]);
    paint(1, (mark) => [Math.max(3 * scale, mark.width), 2 * scale]);
  }
  ctx.font = `600 ${11 * scale}px Inter, system-ui, sans-serif`;
  ctx.textAlign = "left";
  ctx.textBaseline = "bottom";
  const labelled = [];
  for (const { start, tone, text } of shown) {
    const width = ctx.measureText(text).width + 12 * scale;
    const left = Math.min(start, ctx.canvas.width - width);
    if (labelled.some(([a, b]) => left < b && a < left + width)) continue;
    labelled.push([left, left + width]);
    ctx.fillStyle = colour(tone);
    ctx.fillText(text, left, bbox.top - 3 * scale);
  }
  ctx.restore();
}

function legend(entries) {
  const key = ({ text, tone, opacity, dash, area }) => {
    const style = { color: colour(tone, opacity) };
    return h("span", h(`i.${area ? "area" : dash ? "dashed" : "solid"}`, { style }), text);
  };
  return h("div.legend", entries.map(key));
}

function lineSeries({ tone, opacity, width = 1.75, dash, dots }) {
  const stroke = colour(tone, opacity);
  const points = { show: dots, size: 5, width: 1, stroke, fill: stroke };
  return { stroke, width, dash: dash && [5, 4], points };
}

/**
 * Lines `{ text, tone, value(row) }` and bands `{ text, tone, opacity, low(row), high(row) }`
 * over rows that are in order of `time`.
 */
export function timeChart({ rows, lines, bands = [], marks = [], timezone, height, log }) {
  const edges = bands.flatMap((band) => [band.high, band.low]);
  const columns = [...edges, ...lines.map((line) => line.value)];
  const drawable = (value) => (log && value <= 0 ? null : (value ?? null));
  const data = [
    rows.map((row) => format.seconds(row.time)),
    ...columns.map((column) => rows.map((row) => drawable(column(row)))),
  ];
  const describe = (index) => {
    const [row, time] = [rows[index], data[0][index]];
    const span = ({ low, high }) => `${format.number(low(row))} to ${format.number(high(row))}`;
    return [
      format.label(row.time),
      ...lines.map(({ text, value }) => value(row) != null && [text, format.number(value(row))]),
      ...bands.map((band) => band.low(row) != null && [band.text, span(band)]),
      ...marks
        .filter(({ from, to }) => from <= time && time < to)
        .slice(0, 4)
        .map((mark) => mark.fact),
    ];
  };
  const options = {
    ...overTime(timezone),
    yAxis: axis({ size: AXIS_WIDTH, values: (_, splits) => format.ticks(splits) }),
    scales: { y: log ? { distr: 3 } : {} },
    series: [
      {},
      ...edges.map(() => ({ width: 0, points: { show: false } })),
      ...lines.map(lineSeries),
    ],
    bands: bands.map(({ tone, opacity }, i) => ({
      series: [2 * i + 1, 2 * i + 2],
      fill: colour(tone, opacity),
    })),
    draw: (plot) => drawMarks(plot, marks),
  };
  const keys = [...lines, ...bands.map((band) => ({ ...band, area: true }))];
  return [chart({ ...options, height, describe }, data), legend(keys)];
}

const CHANGE_TICKS = [-0.3, -0.1, -0.02, 0, 0.02, 0.1, 0.3, 1, 3, 10, 100];

/** Lines of relative changes over evenly spaced, labelled points. */
export function curveChart({ rows, lines, tick, axisLabel, marks, height }) {
  const positions = rows.map((_, index) => index);
  const signed = (share) => `${share > 0 ? "+" : ""}${format.number(share * 100)}%`;
  const options = {
    xAxis: axis({
      label: axisLabel,
      labelSize: 14,
      size: 30,
      grid: { show: false },
      splits: () => positions,
      values: () => rows.map(tick),
    }),
    yAxis: axis({
      size: AXIS_WIDTH,
      splits: (_, __, low, high) => CHANGE_TICKS.filter((share) => low <= share && share <= high),
      filter: (_, splits) => splits,
      values: (_, splits) => splits.map(signed),
    }),
    // Extreme values of gamma cost hundreds of per cent, and would flatten the few that matter.
    scales: {
      x: { time: false },
      y: {
        distr: 4,
        asinh: 0.02,
        range: (_, low, high) => [Math.min(-0.02, low * 1.2), Math.max(0.02, high * 1.2)],
      },
    },
    cursor: { y: false, drag: { x: false } },
    series: [{}, ...lines.map((line) => lineSeries({ ...line, dots: true }))],
    draw: (plot) => drawMarks(plot, marks),
    describe: (index) => [
      `${axisLabel} = ${tick(rows[index])}`,
      ...lines.map(({ text, value }) => [text, signed(value(rows[index]))]),
    ],
  };
  const data = [positions, ...lines.map((line) => rows.map(line.value))];
  return [chart({ ...options, height }, data), legend(lines)];
}

const ROW_HEIGHT = 26;
const shorten = (text) => (text.length > 20 ? `${text.slice(0, 19)}…` : text);

/** Rows `{ text, cells }`, where `cells` maps a time to `{ level, facts }` and a level is a key. */
export function heatMap({ times, rows, levels, timezone }) {
  const starts = times.map(format.seconds);
  const step = starts.length > 1 ? starts.at(-1) - starts.at(-2) : 86400;
  const edges = [...starts, starts.at(-1) + step];
  const fills = new Map(levels.map((level) => [level, colour(level.tone, level.opacity)]));
  const draw = (plot) => {
    const { ctx, bbox } = plot;
    const xs = edges.map((edge) => Math.round(position(plot, edge)));
    const height = bbox.height / rows.length;
    ctx.save();
    rows.forEach(({ cells }, row) =>
      times.forEach((time, i) => {
        if (!cells.has(time)) return;
        ctx.fillStyle = fills.get(cells.get(time).level);
        ctx.fillRect(
          xs[i],
          bbox.top + row * height,
          xs[i + 1] - xs[i],
          height - 3 * devicePixelRatio,
        );
      }),
    );
    ctx.restore();
  };
  const describe = (_, plot) => {
    const row = rows[Math.floor((plot.cursor.top / plot.over.clientHeight) * rows.length)];
    const pointed = plot.posToVal(plot.cursor.left, "x");
    const time = times[starts.findLastIndex((start) => start <= pointed)];
    const cell = row?.cells.get(time);
    return cell && [`${row.text}, ${format.label(time)}`, ...cell.facts];
  };
  const labels = rows.map((row) => shorten(row.text));
  const options = {
    ...overTime(timezone),
    yAxis: axis({
      size: Math.max(AXIS_WIDTH, 24 + 7 * Math.max(...labels.map((text) => text.length))),
      stroke: colour("text"),
      grid: { show: false },
      splits: () => rows.map((_, index) => rows.length - index - 0.45),
      values: () => labels,
    }),
    scales: { y: { range: [0, rows.length] } },
    padding: [4, 28, 0, 0],
    series: [{}, { points: { show: false } }],
    height: rows.length * ROW_HEIGHT + 46,
  };
  const keys = levels.map((level) => ({ ...level, area: true }));
  return [chart({ ...options, draw, describe }, [edges, edges.map(() => null)]), legend(keys)];
}
