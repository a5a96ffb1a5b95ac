// Where the pages get their data: from the server, or in a report from the blocks that are packed into it.

const isReport = document.getElementById("contents") !== null;

class Refused extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

async function askServer(name, query, body) {
  const key = sessionStorage.getItem("key"), headers = key ? { Authorization: `Bearer ${key}` } : {};
  const options = body ? { method: "POST", body: JSON.stringify(body), headers: { ...headers, "Content-Type": "application/json" } } : { headers };
  const reply = await fetch(`api/${name}?${new URLSearchParams(query)}`, options).catch(() => {
    throw new Refused("The viewer cannot be reached. Is `tgrpo view` still running?", 0);
  });
  const content = await reply.json().catch(() => ({ error: `The server answered with status ${reply.status}.` }));
  if (!reply.ok) throw new Refused(content.error, reply.status);
  return content;
}

async function unpack(id) {
  const bytes = Uint8Array.from(atob(document.getElementById(id).textContent), (letter) => letter.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

const contents = isReport ? unpack("contents") : null;
const blocks = new Map();

async function askReport(name, query) {
  const address = JSON.stringify([name, ...Object.values(query).map(String)]), id = (await contents).index[address];
  if (!id) throw new Refused(`To stay small, this report leaves that out. \`tgrpo view\` shows everything${query.step ? `, and \`tgrpo report RUN --step ${query.step}\` adds this step` : ""}.`, 404);
  if (!blocks.has(id)) blocks.set(id, unpack(id));
  const { answers, pool } = await blocks.get(id);
  return JSON.parse(JSON.stringify(answers[address]), (_, value) => (value?.["\0"] === undefined ? value : pool[value["\0"]]));
}

const ask = isReport ? askReport : askServer;
const listedGroups = new Map();

/** Returns a run's groups, and how many it has. Only the new ones are fetched. `live` is its latest state. */
async function groupsOf(run, live) {
  const asObject = ([number, step, name, summary]) => ({ number, step, name, ...summary });
  if (isReport) return ask("groups", { run }).then(({ rows, of }) => ({ rows: rows.map(asObject), of }));
  const [total, latest] = live.groups;
  let rows = listedGroups.get(run) ?? [];
  for (const from of [rows, []]) { // all again, if some were replaced or taken back
    if (rows.length === total && (rows.at(-1)?.number ?? 0) === latest) break;
    rows = [...from, ...(await ask("groups", { run, after: from.at(-1)?.number ?? 0 })).rows.map(asObject)];
    if (rows.filter((row) => row.number <= latest).length === total) break;
  }
  listedGroups.set(run, rows);
  return { rows, of: rows.length };
}

/** Returns the numbers of the groups that hold every word, and every "quoted phrase". */
async function searchGroups(run, text, rows) {
  if (!isReport) return new Set((await ask("search", { run, text })).numbers);
  const wanted = [...text.toLowerCase().matchAll(/"([^"]*)"|([^\s"]+)/g)].map((found) => found[1] ?? found[2]), found = new Set();
  for (const { number, step, name } of rows) {
    const group = await ask("group", { run, step, name });
    const trajectories = await Promise.all(group.answers.map((_, slot) => ask("trajectory", { run, step, name, number: slot })));
    const said = trajectories.flatMap((each) => [...each.model_calls.flatMap((call) => call.messages), ...each.unsent, { text: each.traceback, calls: [] }]);
    const texts = said.filter((message) => message.role !== "system").flatMap((message) => [message.text, message.reasoning, ...message.calls.map((call) => call.arguments)]);
    const whole = [group.question.id, group.question.query, ...texts].join("\n").toLowerCase();
    if (wanted.every((part) => whole.includes(part))) found.add(number);
  }
  return found;
}
