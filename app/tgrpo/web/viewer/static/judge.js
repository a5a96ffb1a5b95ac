// Checking the judge: against the user's own blind votes, and for biases in its stored verdicts.

const CHOICES = [["left", "A is better", ["a", "1", "arrowleft"]], ["tie", "They are equal", ["t", "3"]], ["right", "B is better", ["b", "2", "arrowright"]]];

function agreementOf(run, { votes, decided, agreement, disagreements, file }) {
  const figure = agreement ? `${percent(agreement.mean)} (${percent(agreement.low)} to ${percent(agreement.high)})` : "not known yet";
  const verdict = !agreement ? "" : agreement.low > 0.5 ? "good" : agreement.high < 0.5 ? "bad" : "";
  const rows = disagreements.map(({ step, group, match, query }) => [step, el("a.wide", { href: link(groupPath(run, { step, name: group }), { match }) }, query)]);
  const basis = `With a 95% interval, in ${count(decided)} of your ${plural(votes, "vote")}: those where neither of you said equal. Chance would give 50%.`;
  return [el("div.panels.top",
    tile("The judge agrees with you", figure, votes ? basis : "Cast a few dozen votes to see it.", verdict),
    card("Where it does not", rows.length ? table([">Step", "Match"], rows) : el("p.muted", "Nowhere so far."))),
  votes > 0 && note("Your votes are a file of labels: ", el("code", `tgrpo audit --labels ${file}`), ". Add --judge to try another judge on them.")];
}

function sideCard({ answer, evidence }, side) {
  const uses = evidence.map((use) => el("div.message.tool", el("h4", `${use.tool} ${use.arguments}`), plain(use.result)));
  return el("section.card.answer", el("h3", "AB"[side]), markdown(answer), uses.length > 0 && folded(`Its ${plural(uses.length, "tool result")}`, false, uses));
}

async function votingOn(view, run) {
  const [pair, standing, trouble] = [el("div.stack", { id: "ballot" }), el("div.stack", { id: "agreement" }), el("div")], cast = [];
  let ballot, isBusy = false;
  const show = (latest) => {
    ballot = latest;
    const button = (label, key, onclick, disabled = false) => el("button", { onclick, disabled }, label, " ", el("kbd", key.toUpperCase()));
    const buttons = [ballot.next && [CHOICES.map(([choice, label, keys]) => button(label, keys[0], () => vote(choice))), button("Skip", "s", skip)], button("Undo", "u", undo, !cast.length)];
    fill(pair, el("div.row.choices", buttons), ballot.next ? [questionCard(ballot.next.question), el("div.panels", ballot.next.sides.map(sideCard))] : note("There is no match to vote on: the judge has decided none, or you have voted on them all."));
    fill(standing, agreementOf(run, ballot));
  };
  const step = async (request) => {
    if (isBusy) return;
    isBusy = true;
    await request().then((latest) => { fill(trouble); show(latest); }, (error) => fill(trouble, problem(error)));
    isBusy = false;
  };
  const vote = (choice) => ballot.next && step(async () => {
    const voted = ballot.next, latest = await ask("vote", { run }, { ...voted.pair, choice });
    cast.push(voted);
    return latest;
  });
  const skip = () => step(() => ask("ballot", { run }));
  const undo = () => cast.length && step(async () => ({ ...(await ask("take_back", { run }, cast.at(-1).pair)), next: cast.pop() }));
  show(await ask("ballot", { run }));
  view.onKey((key) => {
    const choice = CHOICES.find(([, , keys]) => keys.includes(key));
    if (choice) vote(choice[0]);
    else ({ s: skip, u: undo })[key]?.();
  });
  return [el("p.muted", "Which answer is better? You do not see the judge's verdict, and the order is random."), trouble, pair, el("h2", "Your votes"), standing];
}

function auditOf(audit) {
  return [audit.findings.map((finding) => el("p.warning", finding)), note(audit.recommendation), el("div.panels.top",
    audit.verdicts > 0 && card(`${count(audit.verdicts)} verdicts in ${plural(audit.groups, "group")}`, table(["Measure", ">Share (99% interval)"], audit.rows)),
    audit.alternatives.length > 0 && card("Cheaper schedules, replayed on these verdicts", table(["Schedule", ">Calls", ">Agreement"], audit.alternatives.map((each) => [each.label, each.calls, fixed(each.agreement)]))),
    Object.entries(audit.studies).map(([title, figures]) => card(title, table(["Measure", ">Value"], Object.entries(figures).map(([name, value]) => [name, +value.toPrecision(3)])))))];
}

function rejudgedOf(run, { judgings }) {
  const rewards = (label, values) => el("div", el("span.muted", `${label} `), values.map(fixed).join("  "));
  const rowOf = (group) => [group.step, el("a.wide", { href: link(groupPath(run, group)) }, group.query), percent(group.moved), [rewards("Was", group.before), rewards("Now", group.after)]];
  const cards = judgings.map(({ changes, summary, groups }, number) => card(`With ${changes.join("; ") || "the settings of the run"}`, el("p", summary.join(" ")),
    groups.length > 0 && folded(`The ${plural(groups.length, "group")} that moved most`, !number, table([">Step", "Question", ">Pairs reordered", ">Rewards, by answer"], groups.map(rowOf)))));
  return cards.length ? cards : note("To try another judge, instructions or rubrics on these rollouts, run ", el("code", "tgrpo rank RUN"), " with them.");
}

async function judgeView(view, run) {
  const audit = el("div", { id: "audit" });
  const load = () => {
    fill(audit, el("p.muted", { role: "status" }, "Reading a sample of its verdicts…"));
    return ask("audit", { run }).then(auditOf, problem).then((content) => fill(audit, content));
  };
  if (isReport) await load();
  else fill(audit, el("button", { onclick: load }, "Look for position bias, length bias and cycles"));
  const voting = isReport ? note("To check the judge against your own blind votes, run ", el("code", "tgrpo view"), ".") : await votingOn(view, run);
  const rejudged = el("div.stack", { id: "rejudged" }, await ask("rejudged", { run }).then((found) => rejudgedOf(run, found)).catch(problem));
  return { title: `The judge · ${run}`, body: [runHeader(run, "judge"), voting, el("h2", "Judged again"), rejudged, el("h2", "Its own verdicts"), audit] };
}
