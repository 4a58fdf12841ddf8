// Charts of lines and bands, with marked spans.

import * as format from "../format.js";
import {
  AXIS_WIDTH,
  axis,
  colour,
  legend,
  lineSeries,
  lonely,
  overTime,
  plot,
  position,
} from "./plot.js";

const MOST_MARKS_LISTED = 6;

/**
 * A mark is `{ from, to, tone, text, short, href, unshaded }`: a span or, with no `to`, a line.
 * A span is labelled with `text` if that fits over it, or else with `short`. One with an `href` is
 * also listed below the chart.
 */
function drawMarks(chart, marks) {
  const { ctx, bbox } = chart;
  const scale = devicePixelRatio;
  const shown = marks
    .filter(({ from, to = from }) => to >= chart.scales.x.min && from <= chart.scales.x.max)
    .map(({ from, to, ...mark }) => {
      const start = position(chart, from);
      return { ...mark, start, width: position(chart, to ?? from) - start, isLine: to == null };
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
    paint(0.08, (mark) => [mark.unshaded ? 0 : mark.width, bbox.height]);
    paint(0.35, () => [scale, bbox.height]);
    paint(1, (mark) => [Math.max(3 * scale, mark.width), 2 * scale]);
  }
  ctx.font = `600 ${11 * scale}px Inter, system-ui, sans-serif`;
  ctx.textAlign = "left";
  ctx.textBaseline = "bottom";
  const widthOf = (text) => ctx.measureText(text).width;
  const labelled = [];
  for (const { start, width, isLine, tone, text, short } of shown) {
    const label = isLine || widthOf(text) <= width ? text : short;
    if (!label) continue;
    const left = Math.min(start, ctx.canvas.width - widthOf(label));
    const right = left + widthOf(label) + 6 * scale;
    if (labelled.some(([a, b]) => left < b && a < right)) continue;
    labelled.push([left, right]);
    ctx.fillStyle = colour(tone);
    ctx.fillText(label, left, bbox.top - 3 * scale);
  }
  ctx.restore();
}

/** At some places, a bar from the series `first` down to the next. */
function drawBars(chart, first, places, fill) {
  const { ctx, data, scales } = chart;
  const width = 12 * devicePixelRatio;
  ctx.save();
  ctx.fillStyle = fill;
  for (const i of places) {
    if (data[0][i] < scales.x.min || data[0][i] > scales.x.max) continue;
    const [top, bottom] = [first, first + 1].map((k) => chart.valToPos(data[k][i], "y", true));
    ctx.fillRect(position(chart, data[0][i]) - width / 2, top, width, bottom - top);
  }
  ctx.restore();
}

/** A band has no area at a time with no neighbour, so it is a bar there. */
function drawLonelyBands(chart, areas) {
  areas.forEach(({ tone, opacity }, band) => {
    drawBars(chart, 2 * band + 1, lonely(chart.data[2 * band + 1]), colour(tone, 2 * opacity));
  });
}

/**
 * Lines `{ text, tone, value(row) }` and bands `{ text, tone, opacity, low(row), high(row) }`
 * over rows that are in order of `time`. `label` names a time, `show` writes a value, `facts(row)`
 * adds to the tooltip, and `pick(row)` answers a click. A zoom lasts as long as `key` does.
 */
export function timeChart({ rows, lines, bands = [], marks = [], timezone, height, log, ...told }) {
  const { label, show = format.number, facts = () => [], pick, key } = told;
  const has = (value) => rows.some((row) => value(row) != null);
  const drawn = lines.filter((line) => has(line.value));
  const areas = bands.filter((band) => has(band.low));
  const edges = areas.flatMap((band) => [band.high, band.low]);
  const columns = [...edges, ...drawn.map((line) => line.value)];
  const drawable = (value) => (log && value <= 0 ? null : (value ?? null));
  const times = rows.map((row) => format.seconds(row.time));
  const data = [times, ...columns.map((column) => rows.map((row) => drawable(column(row))))];
  const incidents = marks.filter((m) => m.href && m.to >= times[0] && m.from <= times.at(-1));
  const describe = (index) => {
    const [row, time] = [rows[index], times[index]];
    const span = ({ low, high }) => `${show(low(row))} to ${show(high(row))}`;
    return [
      label(row.time),
      ...drawn.map(({ text, value }) => value(row) != null && [text, show(value(row))]),
      ...areas.map((band) => band.low(row) != null && [band.text, span(band)]),
      ...facts(row),
      ...incidents
        .filter(({ from, to }) => from <= time && time < to)
        .slice(0, 4)
        .map((mark) => [mark.text, mark.short]),
    ];
  };
  const options = {
    ...overTime(timezone),
    height,
    yAxis: axis({ size: axisWidth, values: (_, splits) => format.ticks(splits) }),
    scales: { y: log ? { distr: 3 } : {} },
    series: [
      {},
      ...edges.map(() => ({ width: 0, points: { show: false } })),
      ...drawn.map(lineSeries),
    ],
    bands: areas.map(({ tone, opacity }, i) => ({
      series: [2 * i + 1, 2 * i + 2],
      fill: colour(tone, opacity),
    })),
  };
  const listed = incidents
    .slice(0, MOST_MARKS_LISTED)
    .map(({ short, text, tone, href }) => ({ text: `${short} ${text}`, tone, href, opacity: 0.3 }));
  const draw = (chart) => {
    drawMarks(chart, marks);
    drawLonelyBands(chart, areas);
  };
  return [
    plot({ key, data, options, describe, draw, pick: pick && ((index) => pick(rows[index])) }),
    legend([...drawn, ...[...areas, ...listed].map((each) => ({ ...each, area: true }))]),
  ];
}

const axisWidth = (_, labels) =>
  Math.max(AXIS_WIDTH - 12, ...(labels ?? []).map((text) => 20 + 7 * text.length));

const CHANGE_TICKS = [-0.3, -0.1, -0.02, 0, 0.02, 0.1, 0.3, 1, 3, 10, 100];

/** Lines of relative changes over evenly spaced, labelled points. */
export function curveChart({ rows, lines, tick, axisLabel, marks, height }) {
  const positions = rows.map((_, index) => index);
  const signed = (share) => `${share > 0 ? "+" : ""}${format.number(share * 100)}%`;
  const options = {
    height,
    xAxis: axis({
      label: axisLabel,
      labelSize: 14,
      size: 30,
      grid: { show: false },
      splits: () => positions,
      values: () => rows.map(tick),
    }),
    yAxis: axis({
      size: axisWidth,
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
  };
  const describe = (index) => [
    `${axisLabel} = ${tick(rows[index])}`,
    ...lines.map(({ text, value }) => [text, signed(value(rows[index]))]),
  ];
  const data = [positions, ...lines.map((line) => rows.map(line.value))];
  const draw = (chart) => drawMarks(chart, marks);
  return [plot({ data, options, describe, draw }), legend(lines)];
}

/** `forecast` within `lo_95` and `hi_95`: a line over `value`, or a dot for each of a few. */
export function responseChart({ rows, x, y }) {
  const isLine = rows.length > 2 && rows[0].value != null;
  const places = rows.map((row, index) => (isLine ? row.value : index));
  const title = (row) => row.label ?? format.number(row.value);
  const named = {
    splits: () => places,
    values: () => rows.map(title),
    rotate: rows.length > 4 ? -45 : 0,
  };
  const edge = { width: 0, points: { show: false } };
  const options = {
    height: 240,
    xAxis: axis({
      label: x,
      labelSize: 16,
      size: rows.length > 4 && !isLine ? 70 : 30,
      grid: { show: false },
      ...(isLine ? { values: (_, splits) => format.ticks(splits) } : named),
    }),
    yAxis: axis({ size: axisWidth, values: (_, splits) => format.ticks(splits) }),
    scales: { x: { time: false, ...(!isLine && { range: [-0.5, rows.length - 0.5] }) } },
    cursor: { y: false, drag: { x: false } },
    series: [{}, edge, edge, lineSeries({ tone: "accent", width: isLine ? 2 : 0, dots: !isLine })],
    bands: isLine ? [{ series: [1, 2], fill: colour("accent", 0.18) }] : [],
  };
  const describe = (index) => {
    const { forecast, lo_95: low, hi_95: high } = rows[index];
    const band = low != null && ["95%", `${format.number(low)} to ${format.number(high)}`];
    return [`${x}: ${title(rows[index])}`, [y, format.number(forecast)], band];
  };
  const columns = ["hi_95", "lo_95", "forecast"].map((key) => rows.map((row) => row[key]));
  const bars = (chart) => drawBars(chart, 1, places.keys(), colour("accent", 0.3));
  return plot({ data: [places, ...columns], options, describe, draw: isLine ? () => {} : bars });
}
