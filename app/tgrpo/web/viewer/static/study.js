// Variants: runs that differ only in their seed, and what their seeds can show.

const sized = (value) => (Math.abs(value) >= 100 ? count(value) : value.toFixed(3).replace(/^-(?=0\.000$)/, "")).replace("-", "−");
const withInterval = ({ mean, low, high }) => [el("b", sized(mean)), low != null && el("span.muted", ` (${sized(low)} to ${sized(high)})`)];

function studyOf({ estimates, gains, conclusion, notes, starts, qualities }, view, runs) {
  const metrics = [...new Set([...qualities, ...estimates.map((each) => each.metric)])], metric = metrics.find((name) => name === view.query.get("metric")) ?? metrics[0];
  const choose = (name) => { location.hash = link(["compare"], { run: runs, metric: name }); };
  const means = estimates.filter((each) => each.metric === metric).map((each) => [el("span.wide", each.variant), each.runs, withInterval(each), each.seeds.map(sized).join(", ")]);
  const pairs = gains.filter((each) => each.metric === metric).sort((one, two) => Math.abs(two.mean) - Math.abs(one.mean))
    .map((each) => [el("span.wide", each.a), el("span.wide", each.b), withInterval(each), badge(each.verdict, ["higher", "lower"].includes(each.verdict) ? "busy" : "")]);
  return [[...conclusion, ...notes].map((line) => note(line)), metric && card("Variants",
    el("div.filters", picker("Metric", metrics.map((name) => [name, name]), metric, choose)),
    table(["Variant", ">Seeds", ">Mean (95% interval)", "Each seed"], means), metric in starts && el("p.muted", `Before training: ${sized(starts[metric])}`),
    pairs.length > 0 && folded("Differences, with intervals that hold together", pairs.length <= 6, table(["A", "B", ">B − A", "Verdict"], pairs)))];
}
