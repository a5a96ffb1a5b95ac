// One rollout, as messages or as tokens.

function messageBlock(message, claims = []) {
  const who = { assistant: "Policy", tool: `Result${message.tool ? ` of ${message.tool}` : ""}`, user: "User", system: "System" }[message.role];
  const body = [message.reasoning && el("div.reasoning", plain(message.reasoning)), message.text && markClaims(plain(message.text.trim()), claims),
    message.calls.map((call) => el("div.call", el("b", call.tool), " ", call.arguments))];
  if (message.role === "system") return el("div.message.system", folded("System prompt", false, body));
  return el(`div.message.${message.role}`, el("h4", who, " ", message.failed && badge("failed", "bad")), body);
}

/** Says where a model call goes on from, unless that is simply the call before it. */
function branchNote(call, number) {
  if (!number || call.continues === number - 1) return null;
  return note(`Call ${number + 1} ${call.continues === null ? "starts a new conversation" : `goes on from call ${call.continues + 1}`}.`);
}

function messagesOf(trajectory) {
  const calls = trajectory.model_calls, isTheAnswer = (message, number) => number === calls.length - 1 && message.role === "assistant";
  return [
    calls.map((call, number) => [branchNote(call, number), call.messages.map((message) => messageBlock(message, isTheAnswer(message, number) ? trajectory.unsupported : [])),
      call.is_malformed && el("p.warning", "This reply began a tool call that could not be read.")]),
    trajectory.unsent.map((message) => messageBlock(message)), !calls.length && note("The model was never called."),
  ];
}

function tokensOf({ model_calls: calls, has_texts: hasTexts }, trajectory, colouring) {
  const isTrained = !trajectory.untrained, readout = el("p.muted.readout", { role: "status" }, "Point at a sampled token, or use the arrow keys in the text, for its logprob.");
  const sampled = (text, logprob) => el(`span.token.sampled.${colouring === "logprob" ? "graded" : isTrained ? "trained" : "dropped"}`,
    { style: colouring === "logprob" && `--doubt: ${Math.round(70 * (1 - Math.exp(logprob ?? 0)))}%`, "data-logprob": logprob }, text);
  const text = el("div.tokens", { tabindex: 0, role: "group", "aria-label": "Tokens" }, calls.map((call, number) => [branchNote(call, number),
    call.prompt.map((piece) => el("span.token.given", piece)), call.sampled.map((piece, index) => sampled(piece, call.logprobs[index]))]));
  const all = [...text.querySelectorAll(".sampled")];
  let current;
  const point = (token) => {
    current?.classList.remove("current");
    (current = token).classList.add("current");
    readout.textContent = `${JSON.stringify(token.textContent)}: logprob ${token.dataset.logprob}, a chance of ${(100 * Math.exp(token.dataset.logprob)).toPrecision(3)}%`;
  };
  text.onpointerover = ({ target }) => { if (target.matches(".sampled")) point(target); };
  text.onkeydown = (event) => {
    const next = !event.altKey && all[all.indexOf(current) + ({ ArrowRight: 1, ArrowLeft: -1 }[event.key] ?? NaN)];
    if (!next) return;
    point(next);
    next.scrollIntoView({ block: "nearest" });
  };
  const legend = colouring === "logprob" ? [sampled("likely", 0), sampled("less likely", -0.7), sampled("unlikely", -5)] : [sampled(isTrained ? "sampled and trained" : "sampled, but not trained")];
  return [!hasTexts && note("This run's release did not keep its tokens' texts, so their ids are shown."),
    el("p.badges", el("span.token.given", "given, and never trained"), legend, el("span.muted", plural(all.length, "sampled token"))), readout, text];
}

async function trajectoryView(view, run, step, name, place) {
  const group = groupPath(run, { step, name }), number = place - 1, show = view.query.get("show") ?? "";
  const trajectory = await ask("trajectory", { run, step, name, number });
  const body = show ? await ask("tokens", { run, step, name, number }).then((tokens) => tokensOf(tokens, trajectory, show), problem) : messagesOf(trajectory);
  const forms = [["", "Messages"], ["trained", "Tokens, by training"], ["logprob", "Tokens, by logprob"]];
  return { title: `${answerName(number)} · step ${step} · ${run}`, body: [runHeader(run, "groups"),
    el("div.row.spread", el("h2", `${answerName(number)} of step ${step}`), anchor(link(group), "Back to its group")),
    el("div.stack", answerFacts(trajectory), trajectory.untrained && note(`Not trained on: ${trajectory.untrained}.`),
      trajectory.traceback && el("div.warning", el("b", "The agent failed"), el("div.traceback", plain(trajectory.traceback))),
      trajectory.output && card("What the agent printed", el("div.message", plain(trajectory.output))),
      trajectory.unsupported.length > 0 && card("Claims that its own tool results do not support", el("ul", trajectory.unsupported.map((claim) => el("li", el("mark", claim))))),
      card("", el("nav.tabs.inner", { "aria-label": "Form" }, forms.map(([form, label]) => el("a", { href: link([...group, "rollout", place], { show: form }), "aria-current": form === show && "page" }, label))), body),
      !show && card("Its answer", markClaims(markdown(trajectory.answer), trajectory.unsupported)))] };
}
