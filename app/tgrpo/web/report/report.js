"use strict";
// Text from questions, models and the web enters the page only as text nodes.
function el(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children.filter((child) => child !== null));
  return node;
}
const number = (slot) => String(slot + 1);
const signed = (value) => (value > 0 ? "+" : "") + value.toFixed(2);

async function unpack(step) {
  const bytes = Uint8Array.from(atob(document.getElementById(`step-${step}`).textContent), (c) => c.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

function fateOf(rubric, change) {
  const among = (name) => change && change[name].some((other) => other.description === rubric.description);
  const fate = ["added", "kept", "retired"].filter(among).join(", ");
  return fate ? el("span", `fate ${among("kept") ? "won" : "lost"}`, fate) : null;
}

function rubricList(rubrics, change) {
  const items = rubrics.map((rubric) => {
    const weight = rubric.points == null ? rubric.importance : `${rubric.points} points`;
    return el("li", "", rubric.title ? el("b", "", `${rubric.title}: `) : null, rubric.description, el("span", "muted", ` ${weight} `), fateOf(rubric, change));
  });
  return el("ul", "", ...items);
}

function questionCard(group) {
  const { query, rubrics, id, passages, evidence, answers } = group.question;
  return el("div", "card", el("p", "muted", `Question ${id}`), el("p", "question text", query),
    rubricList(rubrics, group.rubrics), ...passages.map((passage) => el("p", "segment text passage", passage)),
    passages.length ? el("p", "calm", evidence.length ? `Evidence: ${evidence.join(" ")} Answer: ${answers.join(" / ")}` : "The passages are not enough.") : null,
    group.skipped ? el("p", "warning", `Skipped: ${group.skipped}`) : null);
}

function describe(match) {
  const { p_first, output, truncated } = match.verdict;
  const result = match.winner === null ? "a tie" : `${number(match.winner)} won`;
  const how = { judge: "", forfeit: " by forfeit", identical: ", since they are identical" }[match.decided_by];
  const chance = p_first === null ? "" : ` P(first is better) = ${p_first.toFixed(2)}.`;
  return `${number(match.first)} shown before ${number(match.second)}: ${result}${how}.${chance}${truncated ? " Cut to fit." : ""} ${output}`;
}

function gridCard(group) {
  const slots = group.rollouts.map((_, slot) => slot);
  const detail = el("p", "muted text", "Each row's result against each column. Choose a cell to see the verdict.");
  const cell = (row, column) => {
    const played = group.matches.filter((m) => (m.first === row && m.second === column) || (m.first === column && m.second === row));
    if (!played.length) return el("td", "");
    const balance = played.reduce((sum, m) => sum + (m.winner === row) - (m.winner === column), 0);
    const result = balance > 0 ? "won" : balance < 0 ? "lost" : "tied";
    const button = el("button", result, result);
    button.onclick = () => { detail.textContent = played.map(describe).join("\n"); };
    return el("td", "", button);
  };
  const head = el("tr", "", el("th", ""), ...slots.map((slot) => el("th", "", number(slot))));
  const rows = slots.map((row) => el("tr", "", el("th", "", number(row)), ...slots.map((column) => cell(row, column))));
  return el("div", "card", el("h3", "", "Matches"), el("table", "grid", head, ...rows), detail);
}

function listsCard(group) {
  const slots = group.rollouts.map((_, slot) => slot);
  const cell = (list, slot) => {
    const place = list.slots.indexOf(slot);
    return place < 0 ? el("td", "") : el("td", "", el("b", "", String(+list.verdict.scores[place].toFixed(1))), el("p", "muted", `#${number(place)}`));
  };
  const head = el("tr", "", el("th", "", "List"), ...slots.map((slot) => el("th", "", number(slot))));
  const rows = group.lists.map((list, index) => el("tr", "", el("th", "", number(index)), ...slots.map((slot) => cell(list, slot))));
  return el("div", "card", el("h3", "", "Lists"), el("table", "grid", head, ...rows),
    el("p", "muted", "Each answer's score out of 10, and its place in the list. Blanks and copies are not shown to the judge."));
}

function answerCard(group, slot) {
  const rollout = group.rollouts[slot], score = group.score;
  const advantage = score ? score.advantages[slot] : 0;
  const facts = [score ? `reward ${score.rewards[slot]?.toFixed(2) ?? "none"}` : null, group.matches.length ? `${score.wins[slot]} wins` : null,
    ...Object.entries(score ? score.terms : {}).map(([name, values]) => `${name} ${values[slot]?.toFixed(2) ?? "none"}`),
    rollout.format === "ok" ? null : `format: ${rollout.format}`, rollout.error ? `ended by ${rollout.error}` : null];
  const segments = rollout.messages.map(({ role, text }) => el("div", `segment text ${role === "tool" ? "tool" : "policy"}`, text.trim()));
  return el("div", "card answer",
    el("h3", "", `Answer ${number(slot)}`, el("span", advantage > 0 ? "good" : advantage < 0 ? "bad" : "", `advantage ${signed(advantage)}`)),
    el("p", "muted", facts.filter(Boolean).join(" · ")),
    el("p", rollout.answer ? "text" : "text muted", rollout.answer || "No answer."),
    el("details", "", el("summary", "", "Trajectory"), ...segments));
}

function showGroup(group) {
  const best = (a, b) => (group.score ? group.score.rewards[b] - group.score.rewards[a] : 0);
  const answers = group.rollouts.map((_, slot) => slot).sort(best).map((slot) => answerCard(group, slot));
  document.getElementById("group").replaceChildren(
    el("div", "panels", questionCard(group), group.matches.length ? gridCard(group) : group.lists.length ? listsCard(group) : null), el("div", "answers", ...answers));
}

const stepPicker = document.getElementById("step"), questionPicker = document.getElementById("question");
async function showStep() {
  const step = stepPicker.value, groups = await unpack(step);
  if (step !== stepPicker.value) return;
  questionPicker.replaceChildren(...groups.map((group, index) => new Option(group.question.query.slice(0, 140), index)));
  questionPicker.onchange = () => showGroup(groups[questionPicker.value]);
  showGroup(groups[0]);
}
if (stepPicker) {
  stepPicker.onchange = showStep;
  showStep();
}
