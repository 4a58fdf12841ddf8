// A grid of coloured cells over time.

import * as format from "../format.js";
import { AXIS_WIDTH, axis, colour, legend, overTime, plot, position } from "./plot.js";

const ROW_HEIGHT = 26;
const shorten = (text) => (text.length > 20 ? `${text.slice(0, 19)}…` : text);

/** Rows `{ text, cells }`, where `cells` maps a time to `{ level, facts }` and a level is a key. */
export function heatMap({ times, rows, levels, timezone, label }) {
  const starts = times.map(format.seconds);
  const step = starts.length > 1 ? starts.at(-1) - starts.at(-2) : 86400;
  const edges = [...starts, starts.at(-1) + step];
  const fills = new Map(levels.map((level) => [level, colour(level.tone, level.opacity)]));
  const draw = (chart) => {
    const { ctx, bbox } = chart;
    const xs = edges.map((edge) => Math.round(position(chart, edge)));
    const height = bbox.height / rows.length;
    ctx.save();
    rows.forEach(({ cells }, row) => {
      times.forEach((time, i) => {
        if (!cells.has(time)) return;
        ctx.fillStyle = fills.get(cells.get(time).level);
        const top = bbox.top + row * height;
        ctx.fillRect(xs[i], top, xs[i + 1] - xs[i], height - 3 * devicePixelRatio);
      });
    });
    ctx.restore();
  };
  const describe = (_, chart) => {
    const row = rows[Math.floor((chart.cursor.top / chart.over.clientHeight) * rows.length)];
    const pointed = chart.posToVal(chart.cursor.left, "x");
    const time = times[starts.findLastIndex((start) => start <= pointed)];
    const cell = row?.cells.get(time);
    return cell && [`${row.text}, ${label(time)}`, ...cell.facts];
  };
  const labels = rows.map((row) => shorten(row.text));
  const options = {
    ...overTime(timezone),
    yAxis: axis({
      size: Math.max(AXIS_WIDTH, 24 + 7 * Math.max(...labels.map((text) => text.length))),
      stroke: colour("text"),
      grid: { show: false },
      splits: labels.map((_, index) => rows.length - index - 0.45),
      values: labels,
    }),
    scales: { y: { range: [0, rows.length] } },
    padding: [4, 20, 0, 0],
    series: [{}, { points: { show: false } }],
    height: rows.length * ROW_HEIGHT + 46,
  };
  const data = [edges, edges.map(() => null)];
  const keys = levels.map((level) => ({ ...level, area: true }));
  return [plot({ data, options, draw, describe }), legend(keys)];
}
