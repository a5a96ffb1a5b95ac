// Line charts, drawn by uPlot.

const COLOURS = ["#3b74e0", "#e08321", "#1a9e7a", "#b052c4", "#d9485c", "#8590a2", "#16a3c9", "#a8892b", "#7a6ff0", "#6aa324", "#d65aa0", "#8c6248"];
const colourOf = (number) => COLOURS[number % COLOURS.length];
const themed = (name) => () => getComputedStyle(document.body).getPropertyValue(name);
const plots = new Map();
const resizing = new ResizeObserver((entries) => {
  for (const { target, contentRect } of entries) if (contentRect.width) plots.get(target)?.setSize({ width: contentRect.width, height: 170 });
});
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => plots.forEach((plot) => plot.redraw(false, true)));

function dropUnusedPlots() {
  for (const [node, plot] of plots) {
    if (node.isConnected) continue;
    resizing.unobserve(node);
    plot.destroy();
    plots.delete(node);
  }
}

/** `lines` each have a label, a colour, xs and ys, and perhaps the low and high ends of an interval at each x. */
function lineChart({ title, note: explanation, is_share: isShare }, lines, unit = "step") {
  const xs = [...new Set(lines.flatMap((line) => line.xs))].sort((a, b) => a - b);
  const aligned = (line) => {
    const byX = new Map(line.xs.map((x, index) => [x, line.ys[index]]));
    return xs.map((x) => byX.get(x) ?? null);
  };
  const shown = (value) => (value == null ? "–" : isShare ? percent(value) : Math.abs(value) < 1000 ? String(+value.toPrecision(3)) : compact(value));
  const last = (values) => values.findLast((value) => value != null);
  const axis = { stroke: themed("--muted"), font: "11px system-ui, sans-serif", ticks: { show: false } };
  const box = el("div.plot", { role: "img", "aria-label": `${title}, by ${unit}. Latest: ${lines.map((line) => `${line.label} ${shown(last(line.ys))}`).join(", ")}` });
  plots.set(box, new uPlot({
    width: 300,
    height: 170,
    scales: {
      x: { time: false, range: (_, low, high) => (low === high ? [low - 1, high + 1] : [low, high]) },
      y: { range: (_, low, high) => (isShare ? [-0.03, 1.03] : low === high && !low ? [0, 1] : [Math.min(0, 1.08 * low), Math.max(0, 1.08 * high)]) },
    },
    axes: [
      { ...axis, size: 26, grid: { show: false }, incrs: [0, 1, 2, 3, 4, 5].flatMap((power) => [1, 2, 5].map((step) => step * 10 ** power)) },
      { ...axis, size: 48, space: 32, grid: { stroke: themed("--line"), width: 1 }, values: (_, ticks) => ticks.map(shown) },
    ],
    series: [
      { label: unit, value: (_, value) => value ?? xs.at(-1) },
      ...lines.map((line) => ({
        label: line.label, stroke: line.colour, width: 1.75, spanGaps: true, dash: line.dash,
        points: { show: line.ys.filter((y) => y != null).length <= 30, size: 5, fill: line.colour },
        value: (_, value, __, index) => shown(index == null ? last(line.ys) : value),
      })),
    ],
    hooks: { draw: [(plot) => drawIntervals(plot, lines)] },
  }, [xs, ...lines.map(aligned)], box));
  resizing.observe(box);
  return el("figure.card", el("figcaption", el("h3", title), el("p.muted", explanation)), box);
}

function drawIntervals(plot, lines) {
  const { ctx } = plot;
  ctx.save();
  Object.assign(ctx, { globalAlpha: 0.25, lineWidth: 5 * uPlot.pxRatio });
  lines.forEach((line, number) => line.xs.forEach((x, index) => {
    if (line.low?.[index] == null || !plot.series[number + 1].show) return;
    ctx.strokeStyle = line.colour;
    ctx.beginPath();
    for (const end of [line.low, line.high]) ctx.lineTo(plot.valToPos(x, "x", true), plot.valToPos(end[index], "y", true));
    ctx.stroke();
  }));
  ctx.restore();
}

function lineOf(history, metric, label, colour) {
  const { steps, metrics } = history;
  return { label, colour, xs: steps, ys: metrics[metric], low: metrics[`${metric}_low`], high: metrics[`${metric}_high`] };
}

/** The mean of several seeds' lines, at the steps that they all have. */
function meanLine(lines) {
  const maps = lines.map((line) => new Map(line.xs.map((x, index) => [x, line.ys[index]])));
  const xs = lines[0].xs.filter((x) => maps.every((map) => map.get(x) != null));
  return { label: lines[0].label, colour: lines[0].colour, xs, ys: xs.map((x) => maps.reduce((sum, map) => sum + map.get(x), 0) / maps.length) };
}
