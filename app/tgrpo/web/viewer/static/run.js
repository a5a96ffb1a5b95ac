// One run: whether it is learning, what it costs, and what holds it back.

function runHeader(run, tab) {
  const tabs = [["", "Overview"], ["groups", "Groups"], ["judge", "Check the judge"]];
  return [el("h1", run), el("nav.tabs", { "aria-label": "This run" },
    tabs.map(([name, label]) => el("a", { href: link(["run", run, ...(name ? [name] : [])]), "aria-current": name === tab && "page" }, label)),
    anchor(link(["answers"], { run }), "Before and after"))];
}

function liveTiles(live) {
  const { progress, to_come: toCome } = live;
  const doing = progress && (progress.unit === "steps" ? progress.phase : `${progress.phase}: ${Math.floor(progress.done)} of ${progress.total} ${progress.unit}`);
  const left = progress?.seconds_left != null && ` · about ${duration(progress.seconds_left)} left`;
  const future = toCome && (live.cost == null ? `${compact(toCome.tokens)} more tokens` : `${money(toCome.cost, live.currency)} more`);
  const isFree = live.cost == null && !live.unpriced;
  return [
    tile("Is it learning?", live.gain.figure, live.gain.detail, live.gain.tone),
    el("div.card.tile", el("span.muted", "Progress"), el("b", `${live.done} of ${live.steps} steps`), progressBar(live), el("span.muted", stateBadge(live), " ", doing, left)),
    tile("Spend", spent(live), [future && `About ${future} to the last step. `, isFree ? "No paid service has been called." : live.cost == null ? "No prices are set." : live.unpriced && `That is${live.unpriced.slice(1)}.`]),
  ];
}

function liveNotes(live) {
  const { stop } = live;
  return [
    stop && el("div.warning.stop", el("b", "The run has stopped. "), plain(stop.cause),
      el("p", `All finished work is kept. To continue, ${stop.remedy && `${stop.remedy} and `}run:`), el("code.command", stop.command)),
    live.bottleneck && note(el("b", "Held back by "), live.bottleneck),
    Object.entries(live.set_aside ?? {}).map(([worker, cause]) => el("p.warning", el("b", `Worker ${worker} is set aside. `), cause)),
  ];
}

function findingsOf(run, history) {
  const items = history.findings.map(({ title, detail, examples, is_warning: isWarning }) =>
    el(`p.${isWarning ? "warning" : "note"}`, el("b", `${title}. `), detail, " ", anchor(link(["run", run, "groups"], examples), "See examples")));
  return items.length || !history.has_trends ? items : note("There is no sign of collapse, growing answers, vanishing tool calls or groups without signal.");
}

function spendCard(live) {
  const fields = { calls: ">Calls", input_tokens: ">Tokens in", cached_tokens: ">Cached", output_tokens: ">Tokens out", errors: ">Errors" }, priced = live.cost != null;
  const rows = Object.entries(live.spend).map(([name, usage]) => [name, ...Object.keys(fields).map((field) => count(usage[field])), ...(priced ? [usage.cost == null ? "–" : money(usage.cost, "")] : [])]);
  return rows.length > 0 && card("Spend by service", table(["Service", ...Object.values(fields), ...(priced ? [`>${live.currency}`] : [])], rows));
}

function accountsCard(accounts, { currency }) {
  const cost = (value) => (value == null ? "–" : money(value, currency)), calls = (spend) => count(Object.values(spend).reduce((sum, usage) => sum + usage.calls, 0));
  const rows = Object.entries(accounts).map(([purpose, each]) => [purpose, calls(each.billed), count(each.cache_hits), cost(each.cost), cost(each.cost_without_cache)]);
  return Object.keys(accounts.training.billed).length > 0 && card("Spend by purpose", table(["Purpose", ">Calls", ">Cache hits", ">Cost", ">Without the cache"], rows));
}

function heldOutCard({ questions, steps, labels, before, after }) {
  return card(`${questions} held-out questions, without the judge`,
    table(["Measure", ">Start", `>Step ${steps}`], Object.entries(labels).map(([name, label]) => [label, fixed(before[name]), fixed(after[name])])));
}

function evaluationsOf(sets) {
  const scores = ({ intervals }) => Object.entries(intervals).map(([name, { mean, low, high }]) => el("div", `${name} `, el("b", fixed(mean)), el("span.muted", ` (${fixed(low)} to ${fixed(high)})`)));
  const rows = sets.filter((set) => set.summary).map(({ id, label, summary }) => [anchor(link(["answers"], { b: id }), label), summary.judge ?? "no model", scores(summary),
    [count(summary.questions), ["blank", "failed", "unscored"].map((state) => summary[state] > 0 && el("div.muted", `${summary[state]} ${state}`))]]);
  return rows.length > 0 && [el("h2", "Evaluations"), el("div.card", { id: "evaluations" }, table(["Evaluation", "Judge", "Mean (95% interval)", ">Questions"], rows))];
}

function chartsOf(history, warmStart) {
  const charts = history.charts.map((chart) => lineChart(chart, Object.entries(chart.series).map(([metric, label], number) => lineOf(history, metric, label, colourOf(number)))));
  if (warmStart) {
    const { losses, batches } = warmStart, about = { title: "Warm start", note: `The supervised loss, over ${losses.length} of ${batches} batches.` };
    charts.push(lineChart(about, [{ label: "loss", colour: colourOf(0), xs: losses.map((_, index) => index + 1), ys: losses }], "batch"));
  }
  return charts.length ? charts : [note("Curves appear when the first step commits.")];
}

async function runView(view, run) {
  const [about, tiles, notes, findings, charts, latest, totals, evaluations, settings] =
    [el("p.muted"), el("div.tiles"), el("div"), el("div", { id: "findings" }), el("div.charts"), el("div.card", { id: "latest" }), el("div.panels.apart"), el("div"), el("div")];
  let drawn, history, accounts;
  const showTotals = (live) => fill(totals, spendCard(live), accounts && accountsCard(accounts, live), history.held_out && heldOutCard(history.held_out));
  await view.follow(async () => {
    const live = await ask("live", { run }), stamp = [live.stamp, live.state, live.warm_start?.losses.length].join();
    if (stamp !== drawn) {
      history = await ask("history", { run });
      ask("accounts", { run }).then((found) => { accounts = found; showTotals(live); }, () => {});
      fill(findings, findingsOf(run, history));
      charts.replaceChildren(...chartsOf(history, live.warm_start));
      fill(settings, table(["Setting", "Value"], Object.entries(history.settings).filter(([, value]) => value != null).map(([key, value]) => [el("code", key), el("div.clipped", settingText(value))])));
      drawn = stamp;
    }
    const { rows } = await groupsOf(run, live);
    fill(about, live.about);
    fill(tiles, liveTiles(live));
    fill(notes, liveNotes(live));
    fill(latest, rows.length ? groupsTable(run, rows.slice(-5).reverse(), live) : el("p.muted", live.state === "running" ? "No group has been judged yet. Each appears here as soon as it is." : "No group was judged."));
    showTotals(live);
  });
  ask("sets", {}).then(({ sets }) => fill(evaluations, evaluationsOf(sets.filter((set) => set.run === run))), (error) => fill(evaluations, problem(error)));
  return { title: run, body: [runHeader(run, ""), about, tiles, notes, findings,
    el("div.row.spread", el("h2", "Latest groups"), anchor(link(["run", run, "groups"]), "All groups")), latest,
    el("h2", "By step"), charts, evaluations, totals, el("div.card.apart", folded("Settings and system prompt", false, settings))] };
}
