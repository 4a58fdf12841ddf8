// uPlot in the dashboard's colours. A refresh keeps a plot's zoom and its tooltip.

import { h } from "../parts/elements.js";
import { Component, h as node, render } from "../vendor/preact/preact.module.js";

const FONT = "12px Inter, system-ui, sans-serif";
const DOUBLE_CLICK_MILLISECONDS = 500;
export const AXIS_WIDTH = 56;

export function colour(name, opacity = 1) {
  const hex = getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
  const alpha = Math.round(opacity * 255).toString(16);
  return hex + alpha.padStart(2, "0");
}

export const axis = (options) => ({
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

export const overTime = (timezone) => ({
  tzDate: (seconds) => uPlot.tzDate(new Date(seconds * 1000), timezone ?? "Etc/UTC"),
  xAxis: axis({ values: TIME_LABELS, space: 70, size: 42, grid: { show: false } }),
});

/** The places of the values that have no neighbour, and that a line would therefore not show. */
export const lonely = (values) =>
  [...values.keys()].filter((i) => values[i] != null && (values[i - 1] ?? values[i + 1]) == null);

export function lineSeries({ tone, opacity, width = 1.75, dash, dots }) {
  const stroke = colour(tone, opacity);
  const filter = dots ? null : (plot, series) => lonely(plot.data[series]);
  const points = { show: Boolean(dots), filter, size: 5, width: 1, stroke, fill: stroke };
  return { stroke, width, dash: dash && [5, 4], points };
}

export function legend(entries) {
  const key = ({ text, tone, opacity, dash, area, href }) => {
    const style = { color: colour(tone, opacity) };
    const sample = h(`i.${area ? "area" : dash ? "dashed" : "solid"}`, { style });
    return h(href ? "a" : "span", { href }, sample, text);
  };
  return h("div.legend", entries.map(key));
}

/** Where on the canvas a value of x lies, or the edge that it is beyond. */
export function position(plot, x) {
  const { min, max } = plot.scales.x;
  return plot.valToPos(Math.min(max, Math.max(min, x)), "x", true);
}

class Plot extends Component {
  componentDidMount() {
    this.tip = Object.assign(document.createElement("div"), { className: "tip", hidden: true });
    this.create();
    const fit = () => this.plot.setSize({ width: this.base.clientWidth, height: this.plot.height });
    this.observer = new ResizeObserver(fit);
    this.observer.observe(this.base);
  }

  componentDidUpdate(before) {
    const figures = ({ data, options }) => JSON.stringify([data, options]);
    if (figures(before) === figures(this.props)) return this.plot.redraw(false);
    const [{ min, max }, { left, top }] = [this.plot.scales.x, this.plot.cursor];
    const [old, xs] = [before.data[0], this.props.data[0]];
    const staysZoomed = (min > old[0] || max < old.at(-1)) && xs[0] <= min && max <= xs.at(-1);
    this.plot.destroy();
    this.create();
    // uPlot lays itself out in a microtask.
    queueMicrotask(() =>
      this.plot.batch((plot) => {
        if (staysZoomed) plot.setScale("x", { min, max });
        plot.setCursor({ left, top });
      }),
    );
  }

  componentWillUnmount() {
    clearTimeout(this.picking);
    this.observer.disconnect();
    this.plot.destroy();
  }

  create() {
    const { xAxis, yAxis, ...options } = this.props.options;
    const hooks = {
      drawAxes: [(plot) => this.props.draw(plot)],
      setCursor: [(plot) => this.showTip(plot)],
    };
    const layout = { width: this.base.clientWidth, padding: [20, 20, 0, 0], cursor: { y: false } };
    const fixed = { hooks, axes: [xAxis, yAxis], legend: { show: false } };
    const plot = new uPlot({ ...fixed, ...layout, ...options }, this.props.data, this.base);
    plot.over.append(this.tip);
    // uPlot swallows the click that ends a drag. A double click only zooms out.
    plot.over.onclick = ({ detail: clicks }) => {
      clearTimeout(this.picking);
      const [{ idx }, { pick }] = [plot.cursor, this.props];
      if (!pick || idx == null || clicks > 1) return;
      this.picking = setTimeout(pick, DOUBLE_CLICK_MILLISECONDS, idx);
    };
    this.plot = plot;
  }

  showTip(plot) {
    const { idx, left } = plot.cursor;
    const [title, ...facts] = (idx != null && this.props.describe(idx, plot)) || [];
    this.tip.hidden = !title;
    const cells = facts.filter(Boolean).flatMap((fact) => fact.map((text) => h("span", text)));
    render([h("b", title), cells], this.tip);
    const width = this.tip.offsetWidth;
    const beside = left > plot.over.clientWidth / 2 ? left - width - 14 : left + 14;
    const inside = Math.max(-AXIS_WIDTH, Math.min(beside, plot.over.clientWidth - width));
    this.tip.style.left = `${inside}px`;
  }

  render({ options, pick }) {
    return h(`div.chart.${pick ? "picks" : ""}`, { style: { height: `${options.height}px` } });
  }
}

/**
 * `options` are uPlot's, with `xAxis` and `yAxis`. `draw(plot)` paints behind the lines,
 * `describe(index, plot)` gives the tooltip as a title and `[name, value]` pairs, and
 * `pick(index)` answers a click. A new `key` ends a zoom.
 */
export const plot = (properties) => node(Plot, properties);
