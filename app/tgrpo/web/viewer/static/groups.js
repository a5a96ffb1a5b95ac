// A run's groups, with filters.

const PAGE_ROWS = 50;
const groupPath = (run, { step, name }) => ["run", run, "group", step, name];
const byPlace = (a, b) => b.step - a.step || a.name.localeCompare(b.name, "en", { numeric: true });
const uncommitted = () => badge("not committed yet", "busy");
const meanOr = (row, otherwise) => row.rewards?.[1] ?? otherwise;
const ORDERS = {
  "": ["Latest step", byPlace],
  earliest: ["Earliest step", (a, b) => a.step - b.step || byPlace(a, b)],
  lowest: ["Lowest reward", (a, b) => meanOr(a, 1e300) - meanOr(b, 1e300)],
  highest: ["Highest reward", (a, b) => meanOr(b, -1e300) - meanOr(a, -1e300)],
  longest: ["Longest answers", (a, b) => b.answer_chars - a.answer_chars],
  shortest: ["Shortest answers", (a, b) => a.answer_chars - b.answer_chars],
};
const FILTERS = {
  from: (row, value) => row.step >= +value,
  to: (row, value) => row.step <= +value,
  min: (row, value) => meanOr(row, -Infinity) >= +value,
  max: (row, value) => meanOr(row, Infinity) <= +value,
  failure: (row, value) => (value === "any" ? row.failures.length > 0 : row.failures.includes(value)),
  tool: (row, value) => (value === "(none)" ? !row.tools.length : row.tools.includes(value)),
  signal: (row, value) => Boolean(row.rewards && !row.no_signal) === (value === "yes"),
  unsupported: (row) => row.unsupported > 0,
};

function groupsTable(run, rows, live) {
  return table([">Step", "Question", ">Mean reward", ">Lowest to highest", "Notes"], rows.map((row) => [
    row.step,
    el("a.wide", { href: link(groupPath(run, row)), dir: "auto" }, row.query || "(empty)"),
    fixed(row.rewards?.[1]),
    row.rewards ? `${fixed(row.rewards[0])} to ${fixed(row.rewards[2])}` : "–",
    el("div.badges", row.step > live.done && uncommitted(), row.no_signal && badge(`no signal: ${words(row.no_signal)}`),
      row.unsupported > 0 && badge(plural(row.unsupported, "unsupported claim"), "warn"), row.failures.filter((failure) => failure !== "no_answer").map((failure) => badge(words(failure), "bad"))),
  ]), "list.groups");
}

async function groupsView(view, run) {
  const query = Object.fromEntries(view.query), [choices, results] = [el("div.filters"), el("div", { id: "groups" })];
  const address = (changes) => link(["run", run, "groups"], { ...query, page: "", ...changes });
  const change = (name) => (value) => { location.hash = address({ [name]: value }); };
  const field = (label, name, type) => el(`label.${type}`, label, el("input", { name, type, step: "any", value: query[name], onchange: (event) => change(name)(event.target.value) }));
  const fields = el("div.filters", field('Search for words, or a "phrase"', "q", "search"), field("From step", "from", "number"), field("To step", "to", "number"), field("Reward from", "min", "number"), field("Reward to", "max", "number"));
  let shown;
  await view.follow(async () => {
    const live = await ask("live", { run }), stamp = [live.groups, live.done].join();
    if (stamp === shown) return;
    const { rows, of } = await groupsOf(run, live), found = query.q?.trim() && (await searchGroups(run, query.q, rows));
    const kept = rows.filter((row) => (!found || found.has(row.number)) && Object.entries(FILTERS).every(([name, passes]) => !query[name] || passes(row, query[name])));
    kept.sort((Object.hasOwn(ORDERS, query.sort) ? ORDERS[query.sort] : ORDERS[""])[1]);
    const pages = Math.ceil(kept.length / PAGE_ROWS), page = Math.max(Math.min(Math.floor(+query.page) || 1, pages), 1);
    const seen = (list, name, special, label) => [...new Set([...rows.flatMap((row) => row[list]), query[name] || special])].filter((each) => each !== special).sort().map((each) => [each, label(each)]);
    const choice = (label, name, options) => picker(label, options, query[name] ?? "", change(name));
    fill(choices,
      choice("Failure", "failure", [["", "All groups"], ["any", "Any failure"], ...seen("failures", "failure", "any", words)]),
      choice("Tool", "tool", [["", "All groups"], ["(none)", "No tool called"], ...seen("tools", "tool", "(none)", String)]),
      choice("Claims", "unsupported", [["", "All groups"], ["1", "Some unsupported"]]),
      choice("Signal", "signal", [["", "All groups"], ["yes", "With signal"], ["no", "Without signal"]]),
      choice("First show", "sort", Object.entries(ORDERS).map(([name, [label]]) => [name, label])));
    fill(results,
      of > rows.length && el("p.note", { id: "left-out" }, `To stay small, this report has ${count(rows.length)} of the run's ${count(of)} groups. `, el("code", "tgrpo view"), " shows them all."),
      el("div.row.spread", el("p.muted", { role: "status" }, `${count(kept.length)} of ${plural(rows.length, "group")}`, kept.length < rows.length && [" · ", anchor(link(["run", run, "groups"]), "Clear the filters")]),
        pages > 1 && el("nav.row", { "aria-label": "Pages" }, page > 1 && anchor(address({ page: page - 1 }), "Previous"), el("span.muted", `Page ${page} of ${pages}`), page < pages && anchor(address({ page: page + 1 }), "Next"))),
      el("div.card", kept.length ? groupsTable(run, kept.slice((page - 1) * PAGE_ROWS, page * PAGE_ROWS), live) : el("p.muted", rows.length ? "No group passes these filters." : "No group has been judged yet.")));
    shown = stamp;
  });
  return { title: `Groups · ${run}`, body: [runHeader(run, "groups"), fields, choices, results] };
}
