// Before and after: the same questions, as two checkpoints, runs or evaluations answered them.

const SHOWN_CHANGES = 100;

/** Without a choice, it takes a run's latest answers, and the earliest of their kind. */
function chosenSets(sets, query) {
  const own = sets.filter((set) => !query.has("run") || set.run === query.get("run")), named = (name) => sets.find((set) => set.id === query.get(name));
  for (const name of ["a", "b"]) if (query.has(name) && !named(name)) throw new Refused(`There are no answers named ${query.get(name)} here.`, 404);
  const b = named("b") ?? own.findLast((set) => !set.summary) ?? own.at(-1);
  const others = sets.filter((set) => set !== b), alike = others.filter((set) => set.summary?.benchmark === b?.summary?.benchmark);
  return [named("a") ?? alike.find((set) => set.run === b?.run) ?? alike[0] ?? others[0], b];
}

function changesCard(title, rows, address) {
  const cells = ({ key, query, scores, gain }) => [el("a.wide", { href: address(key), dir: "auto" }, query), ...scores.map(fixed), el(`b.${toneOf(gain)}`, gain == null ? "–" : signed(gain))];
  const listed = (some) => table(["Question", ">A", ">B", ">Gain"], some.map(cells));
  return card(`${title} (${count(rows.length)})`, rows.length ? listed(rows.slice(0, SHOWN_CHANGES)) : el("p.muted", "None."),
    rows.length > SHOWN_CHANGES && folded(`${count(rows.length - SHOWN_CHANGES)} more`, false, listed(rows.slice(SHOWN_CHANGES))));
}

async function answersView(view) {
  const sets = (await ask("sets", {})).sets.filter((set) => !set.is_left_out), [a, b] = chosenSets(sets, view.query), heading = el("h1", "Before and after");
  if (!a || !b) {
    return { title: "Before and after", body: [heading, note("There are not two sets of answers to compare yet. Set ", el("code", "validation.path"), " in a run, or evaluate checkpoints with ", el("code", "tgrpo eval run"), ".")] };
  }
  const ids = { a: a.id, b: b.id }, { metric, note: conclusion, rows } = await ask("comparison", ids);
  const choice = (name) => picker(name.toUpperCase(), sets.map((set) => [set.id, set.label + (set.summary?.judge ? `, judged by ${set.summary.judge}` : "")]), ids[name], (id) => { location.hash = link(["answers"], { ...ids, [name]: id }); });
  for (const row of rows) row.gain = row.scores.includes(null) ? null : row.scores[1] - row.scores[0];
  rows.sort((one, two) => Math.abs(two.gain) - Math.abs(one.gain));
  const address = (key) => link(["question", key], ids), same = rows.filter((row) => !row.gain);
  return { title: "Before and after", body: [heading, el("div.filters", choice("a"), choice("b")), note(metric && el("b", `Scores are ${words(metric)}. `), conclusion),
    el("div.stack", metric && el("div.panels.top", changesCard("Largest gains", rows.filter((row) => row.gain > 0), address), changesCard("Largest losses", rows.filter((row) => row.gain < 0), address)),
      same.length > 0 && changesCard(metric ? "Unchanged" : "Questions", same, address))] };
}

async function questionView(view, key) {
  const ids = { a: view.query.get("a") ?? "", b: view.query.get("b") ?? "" }, others = el("div");
  const [{ sets }, { answers }] = await Promise.all([ask("sets", {}), ask("question", isReport ? { key } : { key, ...ids })]);
  const side = (answer) => Object.keys(ids).find((name) => ids[name] === answer.set), references = answers.find((answer) => answer.references.length)?.references;
  const shown = (answer) => el("section.card.answer", el("h3", side(answer) && `${side(answer).toUpperCase()}: `, sets.find((set) => set.id === answer.set)?.label),
    el("div.badges", Object.entries(answer.scores).map(([name, value]) => badge(`${words(name)} ${fixed(value)}`)), answer.status !== "scored" && badge(answer.status, "bad")), markdown(answer.answer));
  const chosen = answers.filter(side).sort((one, two) => side(one).localeCompare(side(two)));
  fill(others, el("p.muted.apart", { role: "status" }, "Looking for its other answers…")); // a long run has many, so the chosen two come first
  ask("question", { key }).then((all) => all.answers.filter((answer) => !side(answer)))
    .then((rest) => rest.length > 0 && [el("h2", "Other checkpoints and evaluations"), el("div.answers", rest.map(shown))], problem).then((content) => fill(others, content));
  return { title: "One question", body: [el("div.row.spread", el("h1", "One question"), anchor(link(["answers"], ids), "All questions")),
    el("div.stack", card("", el("div.question", plain(answers[0].query)), references && el("p.muted", `Reference: ${references.join(" / ")}`)), el("div.panels", chosen.map(shown))),
    others] };
}
