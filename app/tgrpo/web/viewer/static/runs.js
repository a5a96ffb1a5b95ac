// The list of runs, and several runs side by side.

const tokensIn = (live) => Object.values(live.spend).reduce((sum, usage) => sum + usage.input_tokens + usage.output_tokens, 0);
const spent = (live) => (live.cost == null ? `${compact(tokensIn(live))} tokens` : money(live.cost, live.currency));
const stateBadge = (live) => badge(live.state, { running: "busy", stopped: "bad" }[live.state]);
const progressBar = (live) => el("progress", { value: live.progress?.unit === "steps" ? live.progress.done : live.done, max: live.steps || 1, "aria-label": "Steps" });

function runsTable(runs, firstCell = () => null) {
  return table(["Run", "State", "Progress", "Gain", ">Spend"], runs.map((run) => {
    if (run.error) return [run.name, badge("unreadable", "bad"), "", run.error, ""];
    return [
      el("div.row", firstCell(run), anchor(link(["run", run.name]), run.name)),
      [stateBadge(run), " ", run.warnings > 0 && badge(plural(run.warnings, "warning"), "warn")],
      el("div.row", progressBar(run), el("span.nowrap", `${run.done} of ${run.steps} steps`)),
      el(`span.${run.gain.tone || "muted"}`, { title: run.gain.detail }, run.gain.figure),
      spent(run),
    ];
  }), "list.runs");
}

async function runsView(view) {
  const chosen = new Set(view.query.getAll("run")), list = el("div.card"), action = el("div");
  const offer = () => fill(action, chosen.size > 1 ? el("a.button", { href: link(["compare"], { run: [...chosen] }) }, `Compare ${chosen.size} runs`) : el("span.muted", "Tick two or more runs to compare them."));
  const tick = ({ name }) => el("input", { type: "checkbox", checked: chosen.has(name), "aria-label": `Compare ${name}`, onchange: (event) => {
    chosen[event.target.checked ? "add" : "delete"](name);
    history.replaceState(history.state, "", link([], { run: [...chosen] }));
    offer();
  } });
  await view.follow(async () => {
    const { runs, folder } = await ask("runs", {});
    runs.sort((a, b) => (b.state === "running") - (a.state === "running") || a.name.localeCompare(b.name, "en", { numeric: true }));
    action.hidden = runs.length < 2;
    fill(list, runs.length ? runsTable(runs, tick) : el("p", `There is no run in ${folder} yet. One that you start with `, el("code", "tgrpo train"), " or ", el("code", "tgrpo demo"), " will appear here."));
  });
  offer();
  return { title: "Runs", body: [el("div.row.spread", el("h1", "Runs"), action), list] };
}

const settingText = (value) => (value == null || value === "" ? "–" : typeof value === "string" ? value : JSON.stringify(value));

function differences(names, histories, hasSeeds) {
  const keys = [...new Set(histories.flatMap((history) => Object.keys(history.settings)))].filter((key) => key !== "run.name" && !(hasSeeds && key === "policy.seed"));
  const rows = keys.map((key) => [key, ...histories.map((history) => settingText(history.settings[key]))]).filter(([, ...values]) => new Set(values).size > 1);
  if (!rows.length) return note("None. Any gap between these runs is chance.");
  return el("div.card", table(["Setting", ...names], rows.map(([key, ...values]) => [el("code", key), ...values.map((value) => el("div.clipped", value))])));
}

async function compareView(view) {
  const names = [...new Set(view.query.getAll("run"))], [list, variants, settings, charts] = [el("div.card"), el("div.stack", { id: "study" }), el("div", { id: "differences" }), el("div.charts")];
  if (!names.length) throw new Refused("Choose the runs to compare in the list of runs.", 404);
  let drawn;
  await view.follow(async () => {
    const runs = await Promise.all(names.map(async (name) => ({ name, ...(await ask("live", { run: name })) })));
    fill(list, runsTable(runs));
    const stamp = runs.map((run) => run.stamp).join();
    if (stamp === drawn) return;
    const [study, ...histories] = await Promise.all([ask("study", { runs: JSON.stringify(names) }).catch((error) => error), ...names.map((run) => ask("history", { run }))]);
    const pooled = Object.entries(study.variants ?? {}), hasSeeds = pooled.length > 1 && pooled.length < names.length;
    const curves = hasSeeds ? pooled : names.map((name) => [name, [name]]), historyOf = (name) => histories[names.indexOf(name)];
    fill(variants, study instanceof Error ? problem(study) : studyOf(study, view, names));
    const kinds = new Map(histories.toSorted((a, b) => b.charts.length - a.charts.length).flatMap((history) => history.charts.map((chart) => [chart.title, chart])));
    fill(settings, differences(curves.map(([label]) => label), curves.map(([, members]) => historyOf(members[0])), hasSeeds));
    charts.replaceChildren(...[...kinds.values()].map((chart) => {
      const lines = curves.flatMap(([label, members], number) => {
        const own = members.map(historyOf).flatMap((history) => {
          const metric = Object.keys(history.charts.find((each) => each.title === chart.title)?.series ?? {})[0];
          return metric ? [lineOf(history, metric, label, colourOf(number))] : [];
        });
        return own.length > 1 ? [meanLine(own)] : own;
      });
      return lineChart(chart, lines);
    }));
    if (!kinds.size) fill(charts, note("None of these runs has committed a step yet."));
    drawn = stamp;
  });
  const { sets } = await ask("sets", {}), own = sets.filter((set) => names.includes(set.run));
  const [a, b] = names.map((name) => own.findLast((set) => set.run === name && !set.is_left_out)?.id).filter(Boolean);
  return { title: names.join(" against "), body: [
    el("div.row.spread", el("h1", `${names.length} runs`), b && el("a.button", { href: link(["answers"], { a, b }) }, "Compare their answers")),
    variants, el("h2", "By step"), charts, el("h2", "Runs"), list, el("h2", "Settings that differ"), settings, evaluationsOf(own)] };
}
