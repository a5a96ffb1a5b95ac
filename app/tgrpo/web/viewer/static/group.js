// One group: its matches, how its rewards add up, and its answers side by side.

const answerName = (slot) => `Answer ${slot + 1}`;

function gridCard(path, group, slots, open) {
  const numbered = group.matches.map((match, number) => ({ ...match, number })).filter((match) => !match.is_rematch);
  const cell = (row, column) => {
    const played = numbered.filter(({ first, second }) => (first === row && second === column) || (first === column && second === row));
    if (!played.length) return el("td.muted", row === column ? "" : "·");
    const [won, lost] = [row, column].map((slot) => played.filter(({ winner }) => winner === slot).length);
    const result = won > lost ? "won" : won < lost ? "lost" : played[0].decided_by === "identical" ? "same" : "tied";
    const tally = played.length > 1 && won + lost > 0 ? `${won}–${lost}` : "";
    const { number } = played.find(({ first }) => first === row) ?? played[0];
    return el("td", el(`a.cell.${result}`, { href: link(path, { match: number }), "aria-current": played.some((match) => match.number === open) && "true",
      "aria-label": `${answerName(row)} against ${column + 1}: ${result} ${tally}`.trim() }, tally || result));
  };
  return card("Matches", el("p.muted", "Each row's result against each column, as wins and losses if they met more than once. Choose one to see the judge's reply, and what it was shown."),
    el("div.scrolls", el("table.grid", el("tr", el("td"), slots.map((slot) => el("th", { scope: "col" }, slot + 1))),
      slots.map((row) => el("tr", el("th", { scope: "row" }, row + 1), slots.map((column) => cell(row, column)))))));
}

function listsCard(group, slots) {
  const score = (list, slot) => list.slots.includes(slot) && [el("b", +list.verdict.scores[list.slots.indexOf(slot)].toFixed(1)), el("span.muted", ` #${list.slots.indexOf(slot) + 1}`)];
  return card("Lists", el("p.muted", "Each answer's score out of 10, and its place in the list. Blanks and copies are not shown to the judge."),
    table(["List", ...slots.map((slot) => `>${slot + 1}`)], group.lists.map((list, number) => [number + 1, ...slots.map((slot) => score(list, slot))])),
    folded("The judge's replies", false, group.lists.map((list) => el("div.message", plain(list.verdict.output)))));
}

function gradesCard(group, slots) {
  const rows = group.question.rubrics.map((rubric, number) => [rubric.description, ...slots.map((slot) => fixed(group.grades[slot]?.scores[number]))]);
  return card("Grades", el("p.muted", "How far each answer does what a rubric describes."), table(["Rubric", ...slots.map((slot) => `>${slot + 1}`)], rows),
    folded("The judge's replies", false, slots.map((slot) => group.grades[slot]?.output && el("div.message", el("h4", answerName(slot)), plain(group.grades[slot].output)))));
}

function rewardsCard(path, { score, parts, matches, divides_by_std: dividesByStd }, slots) {
  const known = score.rewards.filter((reward) => reward != null), mean = known.reduce((a, b) => a + b, 0) / known.length;
  const spread = Math.sqrt(known.reduce((sum, reward) => sum + (reward - mean) ** 2, 0) / (known.length - 1));
  const heads = parts.map(({ name, weight }, number) => `>${number ? "+ " : ""}${weight === 1 ? "" : `${+weight.toPrecision(3)} × `}${words(name)}`), hasWins = matches.length > 0;
  return card("How the rewards add up",
    el("p.muted", known.length > 1 && `Advantage = (reward − the mean of ${fixed(mean)})${dividesByStd ? ` ÷ the standard deviation of ${fixed(spread)}` : ""}.`),
    table(["Answer", ...(hasWins ? [">Wins"] : []), ...heads, ">= Reward", ">Advantage"], slots.map((slot) => [
      anchor(link([...path, "rollout", slot + 1]), slot + 1), ...(hasWins ? [score.wins[slot]] : []), ...parts.map(({ values }) => fixed(values[slot])),
      el("b", fixed(score.rewards[slot])), el(`b.${toneOf(score.advantages[slot])}`, signed(score.advantages[slot]))])));
}

function matchCard(path, group, match, number) {
  const { first, second, winner, p_first: chance } = match, isTheSamePair = (other) => [other.first, other.second].sort().join() === [first, second].sort().join();
  const result = winner === null ? "a tie" : `${answerName(winner).toLowerCase()} won`;
  const how = { judge: "", forfeit: " No judge was asked, since an answer is blank.", identical: " No judge was asked, since the two are the same." }[match.decided_by];
  const others = group.matches.map((other, index) => index !== number && isTheSamePair(other) && [" · ", anchor(link(path, { match: index }), `Their match with ${other.first + 1} first${other.is_rematch ? ", which only tests the judge" : ""}`)]);
  const named = (name) => name.replace(/^(answer|tool calls) ([12])$/, (whole, _, place) => `${whole} (this group's answer ${[first, second][place - 1] + 1})`);
  return el("section.card.chosen", { id: "match", tabindex: -1 },
    el("div.row.spread", el("h3", `${answerName(first)} against ${second + 1}: ${result}`), anchor(link(path), "Close")),
    el("p.muted", how || `${answerName(first)} was shown first.`, chance != null && !how && ` The judge gave it a ${percent(chance)} chance of being better.`, match.was_cut && " The answers were cut to fit.", others),
    match.sections && [
      el("h4", `The reply of ${match.judge}`), match.reply ? el("div.message", plain(match.reply)) : el("p.muted", "It gave no text."),
      el("h4", "What it was shown"), !match.is_exact && note("This is rebuilt from the run's present settings. The journal cannot confirm that it is the very request."),
      el("div.shown", match.sections.map(([name, text]) => folded([named(name), el("span.muted", ` ${plural(text.length, "character")}`)], /^answer/.test(name) || text.length < 300, el("div.message.tool", plain(text)))))]);
}

function answerFacts(answer) {
  return el("div.badges", badge(plural(answer.tokens, "token")), badge(plural(answer.calls, "tool call")),
    [...new Set([answer.ending, answer.format])].map((fault) => fault && fault !== "ok" && badge(words(fault), "bad")),
    answer.unsupported.length > 0 && badge(plural(answer.unsupported.length, "unsupported claim"), "warn"));
}

/** A grounded answer is rewarded for its quote, or for having none. */
const evidenceOf = ({ quote }) => (quote == null ? el("p.muted", "It says that the passages are not enough.") : el("div.message.tool", el("h4", "Its quote"), plain(quote)));

function answerCard(path, group, slot) {
  const answer = group.answers[slot], advantage = group.score?.advantages[slot];
  return el("section.card.answer", el("div.row.spread", el("h3", answerName(slot)), group.score && el(`b.${toneOf(advantage)}`, `advantage ${signed(advantage)}`)),
    answerFacts(answer), "quote" in answer && evidenceOf(answer), markClaims(markdown(answer.answer), answer.unsupported),
    answer.untrained && el("p.muted.untrained", `Not trained on: ${answer.untrained}.`), anchor(link([...path, "rollout", slot + 1]), "Trajectory"));
}

/** Evolving rubrics say what became of them. */
function withFates({ question, rubrics: change }) {
  const fate = (rubric) => ["added", "kept", "retired"].filter((name) => change?.[name].some((other) => other.description === rubric.description)).join(", ");
  return { ...question, rubrics: question.rubrics.map((rubric) => ({ ...rubric, fate: fate(rubric) })) };
}

async function groupView(view, run, step, name) {
  const path = groupPath(run, { step, name }), open = view.query.has("match") ? +view.query.get("match") : null;
  const [group, match] = await Promise.all([ask("group", { run, step, name }), open !== null && ask("match", { run, step, name, number: open })]);
  const reward = (slot) => group.score?.rewards[slot] ?? -1e300, slots = group.answers.map((_, slot) => slot).sort((a, b) => reward(b) - reward(a));
  const neighbours = el("nav.row", { "aria-label": "Other groups" });
  ask("live", { run }).then((live) => groupsOf(run, live)).then(({ rows }) => {
    const ordered = rows.toSorted(ORDERS.earliest[1]), place = ordered.findIndex((row) => row.step === +step && row.name === name);
    fill(neighbours, [[-1, "Previous"], [1, "Next"]].map(([offset, label]) => ordered[place + offset] && anchor(link(groupPath(run, ordered[place + offset])), label)));
  }, () => {});
  return { title: `Step ${step} · ${run}`, focus: match && "#match", body: [runHeader(run, "groups"),
    el("div.row.spread", el("h2", `A group of step ${step} `, !group.is_committed && uncommitted()), neighbours),
    el("div.stack", questionCard(withFates(group), group.skipped && el("p.warning", `This group was skipped. ${group.skipped}`), group.no_signal && note(`${group.score.advantages.some(Boolean) ? "Its verdicts were not counted" : "No signal"}: ${group.no_signal}.`)),
      el("div.panels", group.matches.length > 0 && gridCard(path, group, slots, open), group.lists.length > 0 && listsCard(group, slots), group.score && rewardsCard(path, group, slots)),
      match && matchCard(path, group, match, open), group.grades.some(Boolean) && gradesCard(group, slots),
      el("div.answers", slots.map((slot) => answerCard(path, group, slot))))] };
}
