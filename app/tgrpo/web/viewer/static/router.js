// From the address to a view. A view returns its title and body, and may go on to follow its data.

const POLL_MILLISECONDS = 2000, LOADING_AFTER_MILLISECONDS = 250;
const ROUTES = [
  ["", runsView], ["compare", compareView], ["answers", answersView], ["question/*", questionView], ["run/*", runView], ["run/*/groups", groupsView],
  ["run/*/judge", judgeView], ["run/*/group/*/*", groupView], ["run/*/group/*/*/rollout/*", trajectoryView],
];
const main = document.querySelector("main"), connection = document.getElementById("connection");
let currentView = null;

function problem(error) {
  if (error.status === 401) {
    const input = el("input", { type: "password", autocomplete: "current-password", required: true });
    const onsubmit = (event) => {
      event.preventDefault();
      sessionStorage.setItem("key", input.value.trim());
      showView();
    };
    return el("form.card.filters", { onsubmit }, el("input", { hidden: true, autocomplete: "username", value: "tgrpo" }),
      el("label", sessionStorage.getItem("key") ? "That key is wrong. This viewer's key" : "This viewer's key", input), el("button", "Open"));
  }
  if (!(error instanceof Refused)) console.error(error);
  return el("p.warning", { role: "alert" }, error instanceof Refused ? error.message : `This could not be shown (${error}).`);
}

/** What is on the screen now. It stops asking, and listening, when another takes its place. */
class View {
  constructor(path, query) {
    Object.assign(this, { path, query: new URLSearchParams(query) });
  }

  /** Runs `update` now, and then every two seconds while this view is seen. */
  async follow(update) {
    await update();
    const again = async () => {
      if (currentView !== this) return;
      if (!document.hidden) await update().then(() => "", (error) => `${error.message} What you see may be out of date.`).then((text) => currentView === this && tellOfConnection(text));
      dropUnusedPlots();
      setTimeout(again, POLL_MILLISECONDS);
    };
    if (!isReport) setTimeout(again, POLL_MILLISECONDS);
  }

  onKey(listener) {
    this.keyListener = listener;
  }
}

function tellOfConnection(text) {
  Object.assign(connection, { hidden: !text, textContent: text });
}

function viewFor(view) {
  const parts = view.path.split("/").filter(Boolean);
  for (const [pattern, make] of ROUTES) {
    const wanted = pattern.split("/").filter(Boolean);
    if (wanted.length === parts.length && wanted.every((part, index) => part === "*" || part === parts[index])) {
      return make(view, ...parts.filter((_, index) => wanted[index] === "*").map(decodeURIComponent));
    }
  }
  throw new Refused("There is no such page.", 404);
}

async function showView() {
  const [, path, query] = location.hash.match(/^#?([^?]*)\??(.*)/), isTheSamePage = path === currentView?.path, view = (currentView = new View(path, query));
  const loading = setTimeout(() => currentView === view && (isTheSamePage ? main.classList.add("loading") : main.replaceChildren(el("p.muted", { role: "status" }, "Loading…"))), LOADING_AFTER_MILLISECONDS);
  const shown = await (async () => viewFor(view))().catch((error) => ({ title: "tgrpo", body: [problem(error)] }));
  clearTimeout(loading);
  if (currentView !== view) return;
  const opener = document.activeElement?.closest(".chosen") && main.querySelector("[aria-current=true]"); // gets the focus back when its panel closes
  const controls = () => [...main.querySelectorAll("a, button, input, select")], focused = controls().indexOf(opener ?? document.activeElement);
  main.replaceChildren(...el("div", shown.body).childNodes);
  main.classList.remove("loading");
  document.title = `${shown.title} · tgrpo`;
  tellOfConnection("");
  dropUnusedPlots();
  (isTheSamePage ? controls()[focused] : main)?.focus({ preventScroll: true });
  if (history.state?.scrolled !== undefined || !isTheSamePage) scrollTo(0, history.state?.scrolled ?? 0);
  const panel = shown.focus ? main.querySelector(shown.focus) : null;
  panel?.focus({ preventScroll: true });
  panel?.scrollIntoView({ block: "nearest" });
}

async function start() {
  const report = await contents;
  const written = report && el("span.muted", `Report of ${new Date(1000 * report.written).toLocaleString("en", { dateStyle: "medium", timeStyle: "short" })}`);
  fill(document.getElementById("top"), el("nav.row", { "aria-label": "Main" }, el("b", "tgrpo"), anchor("#/", "Runs"), anchor("#/answers", "Before and after")), written);
  if (report && !location.hash) history.replaceState(null, "", report.runs[1] ? link(["compare"], { run: report.runs }) : link(["run", report.runs[0]]));
  history.scrollRestoration = "manual";
  addEventListener("scrollend", () => history.replaceState({ scrolled: scrollY }, ""));
  addEventListener("hashchange", showView);
  addEventListener("keydown", (event) => {
    if (!(event.repeat || event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input, select"))) currentView?.keyListener?.(event.key.toLowerCase());
  });
  await showView();
}

start();
