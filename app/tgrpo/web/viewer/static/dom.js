// Building blocks. Text from questions, models and the web enters the page only as text nodes, or through `markdown`.

/** el("a.big", {href}, "text", node, [more]). The attributes are optional, and empty children are passed over. */
function el(spec, ...children) {
  const [tag, ...classes] = spec.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes.filter(Boolean));
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node[name] = value;
    else if (value !== false && value != null) node.setAttribute(name, value === true ? "" : value);
  }
  for (const child of children.flat(Infinity)) if (child || child === 0) node.append(child);
  return node;
}

/** Replaces a node's children if they would look different, and leaves the focus on what stands in the same place. */
function fill(node, ...children) {
  const fresh = el("div", ...children);
  if (fresh.innerHTML === node.innerHTML) return node;
  const focusable = () => [...node.querySelectorAll("a, button, input, select, summary")];
  const place = focusable().indexOf(document.activeElement), href = document.activeElement?.getAttribute("href");
  node.replaceChildren(...fresh.childNodes);
  if (place >= 0) (focusable().find((each) => href && each.getAttribute("href") === href) ?? focusable()[place])?.focus({ preventScroll: true });
  return node;
}

const renderer = markdownit({ html: false, breaks: true }).disable("image");
renderer.validateLink = (url) => /^https?:\/\//i.test(url);

/** Tags stay text, an image becomes a link, and only web addresses can be linked to. */
function markdown(text) {
  if (!text) return el("p.muted", "No answer.");
  const node = el("div.prose", { dir: "auto", tabindex: 0 });
  node.innerHTML = renderer.render(text);
  for (const link of node.querySelectorAll("a")) Object.assign(link, { target: "_blank", rel: "noopener noreferrer" });
  return node;
}

/** What is cut out of a claim although it has letters or digits: a citation, or a link's address. */
const CUT_FROM_CLAIMS = /<\/?cite\b[^<>]*>|\[S?\d{1,3}(?:, ?S?\d{1,3})*\]|\]\([^()\s]*\)/g;

/** Marks each claim where a node's text has its words in a row, whatever signs stand between them. */
function markClaims(node, claims) {
  for (const claim of claims) {
    const words = claim.match(/[\p{L}\p{N}]+/gu), walker = document.createTreeWalker(node, NodeFilter.SHOW_TEXT), texts = [];
    while (walker.nextNode()) texts.push(walker.currentNode);
    const whole = texts.map((text) => text.data).join(""), bare = whole.replace(CUT_FROM_CLAIMS, (cut) => " ".repeat(cut.length));
    const found = words && [whole, bare].flatMap((text) => [...text.matchAll(new RegExp(words.join("[^\\p{L}\\p{N}]*"), "gu"))]).at(-1);
    let at = 0;
    for (const text of found ? texts : []) {
      const start = Math.max(found.index - at, 0), end = Math.min(found.index + found[0].length - at, text.length);
      at += text.length;
      if (start >= end) continue;
      const range = new Range();
      range.setStart(text, start);
      range.setEnd(text, end);
      range.surroundContents(el("mark", { title: "Its own tool results do not support this" }));
    }
  }
  return node;
}

const count = (value) => Math.round(value).toLocaleString("en");
const compact = (value) => value.toLocaleString("en", { notation: "compact", maximumSignificantDigits: 3 });
const fixed = (value) => (value == null ? "–" : value.toFixed(2).replace(/^-(?=0\.00$)/, "").replace("-", "−"));
const signed = (value) => (value >= 0.005 ? "+" : "") + fixed(value);
const percent = (value) => `${Math.round(100 * value)}%`;
const money = (value, currency) => `${value.toLocaleString("en", value < 1 ? { maximumSignificantDigits: 2 } : { minimumFractionDigits: 2, maximumFractionDigits: 2 })} ${currency}`;
const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
const words = (name) => name.replaceAll("_", " ");
const toneOf = (value) => (value > 0 ? "good" : value < 0 ? "bad" : "");

function duration(seconds) {
  const minutes = Math.round(seconds / 60);
  return seconds < 90 ? `${Math.round(seconds)} s` : minutes < 90 ? `${minutes} min` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

/** The address of a view: link(["run", name, "groups"], {step: 3}). A list gives its name several times. */
function link(parts, query = {}) {
  const pairs = Object.entries(query).flatMap(([name, value]) => [value].flat().filter((each) => each || each === 0).map((each) => [name, each]));
  return `#/${parts.map(encodeURIComponent).join("/")}${pairs.length ? `?${new URLSearchParams(pairs)}` : ""}`;
}

const anchor = (href, ...children) => el("a", { href }, ...children);
const card = (title, ...children) => el("section.card", title && el("h3", title), ...children);
const note = (...children) => el("p.note", ...children);
const badge = (text, tone = "") => el(`span.badge.${tone}`, text);
const plain = (text) => el("div.text", { dir: "auto", tabindex: text.length > 600 && 0 }, text);
const tile = (label, figure, detail, tone = "") => el("div.card.tile", el("span.muted", label), el(`b.${tone}`, figure), el("span.muted", detail));
const folded = (summary, isOpen, ...children) => el("details", { open: isOpen }, el("summary", summary), ...children);

/** A heading that starts with ">" is that of a column of figures. In a narrow window, the rows of a "list" wrap. */
function table(heads, rows, kind = "") {
  const style = (column) => (String(heads[column]).startsWith(">") ? ".figure" : "");
  return el("div.scrolls", el(`table.${kind}`,
    el("thead", el("tr", heads.map((head, column) => el(`th${style(column)}`, { scope: "col" }, style(column) ? head.slice(1) : head)))),
    el("tbody", rows.map((cells) => el("tr", cells.map((cell, column) => el(`td${style(column)}`, cell)))))));
}

/** A labelled list to choose from. `options` are pairs of a value and its label. */
function picker(label, options, chosen, onchange) {
  const items = options.map(([value, text]) => el("option", { value, selected: String(value) === chosen }, text));
  return el("label", label, el("select", { onchange: (event) => onchange(event.target.value) }, items));
}

function questionCard(question, ...more) {
  const rubric = (each) => el("li", each.title && el("b", `${each.title}: `), each.description, " ",
    el("span.muted", each.points == null ? words(each.importance) : `${each.points} point${Math.abs(each.points) === 1 ? "" : "s"}`), " ", each.fate && badge(each.fate));
  return card("", el("p.muted", `Question ${question.id}`), el("div.question", plain(question.query)),
    question.rubrics.length > 0 && folded(plural(question.rubrics.length, "rubric"), question.rubrics.length <= 4, el("ul", question.rubrics.map(rubric))),
    question.answers.length > 0 && el("p.muted", `Reference: ${question.answers.join(" / ")}`),
    question.passages.length > 0 && folded(plural(question.passages.length, "passage"), false, question.passages.map((text) => el("div.message.tool", plain(text))),
      el("p.muted", question.evidence.length ? `Evidence: ${question.evidence.join(" ")}` : "They are not enough.")), ...more);
}
