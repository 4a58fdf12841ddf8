// uPlot in the dashboard's colours, with tooltips, marks for incidents, and a heat map.

import * as format from "./format.js";
import { h } from "./parts.js";

const FONT = "12px Inter, system-ui, sans-serif";
const AXIS_WIDTH = 64;

export function colour(name, opacity = 1) {
  const hex = getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
  return hex + Math.round(opacity * 255).toString(16).padStart(2, "0");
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

/** `describe(index, plot)` gives the tooltip: a title, then `[name, value]` pairs. */
function chart({ xAxis, yAxis, height, draw, describe, ...options }, data) {
  const box = h("div.chart", { style: { height: `${height}px` } });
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
  let plot;
  const observer = new ResizeObserver(() => {
    if (!box.isConnected) {
      plot?.destroy();
      observer.disconnect();
    } else if (plot) {
      plot.setSize({ width: box.clientWidth, height });
    } else {
      const layout = { width: box.clientWidth, padding: [20, 24, 0, 0], cursor: { y: false } };
      plot = new uPlot({ ...fixed, ...layout, ...options }, data, box);
      plot.over.append(tip);
    }
  });
  observer.observe(box);
  return box;
}

/** A mark is `{ from, to, tone, text }`: a shaded span, or a line if it has no `to`. */
function drawMarks(plot, marks) {
  const { ctx, bbox } = plot;
  const scale = devicePixelRatio;
  const right = bbox.left + bbox.width;
  const position = (x) => Math.min(right, Math.max(bbox.left, plot.valToPos(x, "x", true)));
  const labelled = [];
  ctx.save();
  ctx.font = `600 ${11 * scale}px Inter, system-ui, sans-serif`;
  ctx.textAlign = "left";
  ctx.textBaseline = "bottom";
  for (const { from, to = from, tone, text } of marks) {
    if (to < plot.scales.x.min || from > plot.scales.x.max) continue;
    const start = position(from);
    ctx.fillStyle = colour(tone, 0.1);
    ctx.fillRect(start, bbox.top, position(to) - start, bbox.height);
    ctx.fillStyle = colour(tone);
    ctx.fillRect(start, bbox.top, scale, bbox.height);
    const width = ctx.measureText(text).width + 8 * scale;
    const left = Math.min(start, ctx.canvas.width - width);
    if (labelled.some(([a, b]) => left < b && a < left + width)) continue;
    labelled.push([left, left + width]);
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
  const drawable = (value) => (log && value <= 0 ? null : value ?? null);
  const data = [
    rows.map((row) => format.seconds(row.time)),
    ...columns.map((column) => rows.map((row) => drawable(column(row)))),
  ];
  const describe = (index) => {
    const row = rows[index];
    const span = ({ low, high }) => `${format.number(low(row))} to ${format.number(high(row))}`;
    return [
      format.label(row.time),
      ...lines.map(({ text, value }) => value(row) != null && [text, format.number(value(row))]),
      ...bands.map((band) => band.low(row) != null && [band.text, span(band)]),
    ];
  };
  const options = {
    ...overTime(timezone),
    yAxis: axis({ size: AXIS_WIDTH, values: (_, splits) => format.ticks(splits) }),
    scales: { y: log ? { distr: 3 } : {} },
    series: [{}, ...edges.map(() => ({ width: 0, points: { show: false } })), ...lines.map(lineSeries)],
    bands: bands.map(({ tone, opacity }, i) => ({
      series: [2 * i + 1, 2 * i + 2],
      fill: colour(tone, opacity),
    })),
    draw: (plot) => drawMarks(plot, marks),
  };
  const keys = [...lines, ...bands.map((band) => ({ ...band, area: true }))];
  return [chart({ ...options, height, describe }, data), legend(keys)];
}

/** Lines of relative changes over evenly spaced, labelled points. */
export function curveChart({ rows, lines, tick, axisLabel, marks, height }) {
  const positions = rows.map((_, index) => index);
  const signed = (share) => `${share > 0 ? "+" : ""}${format.number(share * 100)}%`;
  const options = {
    xAxis: axis({
      label: axisLabel,
      size: 30,
      grid: { show: false },
      splits: () => positions,
      values: () => rows.map(tick),
    }),
    yAxis: axis({ size: AXIS_WIDTH, values: (_, splits) => splits.map(signed) }),
    scales: { x: { time: false } },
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
    const within = (x) => Math.min(bbox.left + bbox.width, Math.max(bbox.left, x));
    const xs = edges.map((edge) => Math.round(within(plot.valToPos(edge, "x", true))));
    const height = bbox.height / rows.length;
    ctx.save();
    rows.forEach(({ cells }, row) =>
      times.forEach((time, i) => {
        if (!cells.has(time)) return;
        ctx.fillStyle = fills.get(cells.get(time).level);
        ctx.fillRect(xs[i], bbox.top + row * height, xs[i + 1] - xs[i], height - 3 * devicePixelRatio);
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
    padding: [4, 24, 0, 0],
    series: [{}, { points: { show: false } }],
    height: rows.length * ROW_HEIGHT + 46,
  };
  const keys = levels.map((level) => ({ ...level, area: true }));
  return [chart({ ...options, draw, describe }, [edges, edges.map(() => null)]), legend(keys)];
}
