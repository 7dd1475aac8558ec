// Draws page.json. Data from the node is always inserted as text, and never as markup.
"use strict";

const POLL_MS = 1000;
const PLOT = { width: 180, height: 36, seconds: 180 };
const MOST_WORKERS = 200;
const NOTABLE_SECONDS = 0.02;
const NEAR_LIMIT = 0.9;
const KINDS = { setup: "Setup failed", worker: "Worker failed", oom: "OOM kill", agent: "Agent restarted" };

const byId = (id) => document.getElementById(id);
const short = (id) => id.slice(0, 12) + (id.match(/-\d+$/)?.[0] ?? "");
const count = (number, noun) => `${number} ${noun}${number === 1 ? "" : "s"}`;
const rounded = (number, digits) => String(Number(number.toFixed(digits)));
const duration = (seconds) => seconds < 1 ? `${Math.round(seconds * 1000)} ms` : `${rounded(seconds, 1)} s`;

function size(bytes) {
  const power = Math.max(0, Math.min(4, Math.floor(Math.log2(bytes) / 10)));
  return `${rounded(bytes / 1024 ** power, 1)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

function make(spec, ...children) {
  const [tag, ...classes] = spec.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  element.append(...children.filter((child) => child));
  return element;
}

function shape(tag, attributes) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

const row = (...cells) => make("tr", ...cells.map((cell) => make("td", ...[cell].flat())));
const ident = (id) => Object.assign(make("code", short(id)), { title: id });

let colours = new Map();

function swatch(spec, plugin) {
  const element = make(spec);
  element.style.background = colours.get(plugin);
  return element;
}

// `column` is the index of the plotted value in each sample.
function plot(samples, column, limit, floor, now, describe) {
  const known = samples.filter((sample) => sample[column] !== null && sample[0] > now - PLOT.seconds);
  const top = Math.max(limit || floor, ...known.map((sample) => sample[column])) * 1.08;
  const x = (time) => PLOT.width * (1 - (now - time) / PLOT.seconds);
  const y = (amount) => PLOT.height * (1 - amount / top);
  const picture = shape("svg", { viewBox: `0 0 ${PLOT.width} ${PLOT.height}`, "aria-hidden": true });
  const last = known.at(-1);
  if (last) {
    const line = known.map((sample) => `L${x(sample[0])} ${y(sample[column])}`).join("");
    const first = x(known[0][0]);
    picture.append(
      shape("path", { class: "use", d: `M${first} ${PLOT.height}${line}V${PLOT.height}` }),
      shape("path", { class: "edge", d: `M${first} ${y(known[0][column])}${line}` }),
    );
  }
  if (limit) picture.append(shape("path", { class: "limit", d: `M0 ${y(limit)}H${PLOT.width}` }));
  const isNear = limit && last?.[column] >= limit * NEAR_LIMIT;
  const label = make("div", make(isNear ? "b.failed" : "span", last ? describe(last[column]) : "…"),
    make("small", limit ? `of ${describe(limit)}` : "no limit"));
  return make("div.plot", picture, label);
}

const cpuPlot = (usage, now) => plot(usage.samples, 1, usage.cpu_limit, 1, now, (cpus) => `${rounded(cpus, 2)} CPU`);
const memoryPlot = (usage, now) => plot(usage.samples, 2, usage.memory_limit, 1, now, size);

function incidentRow(incident) {
  const owners = ["worker", "env", "job"].filter((kind) => incident[kind]);
  const wasSampled = incident.kind === "oom" && incident.usage.samples.length > 0;
  return row(
    [new Date(incident.time * 1000).toLocaleTimeString(), make("small", new Date(incident.time * 1000).toLocaleDateString())],
    [make("b.failed", KINDS[incident.kind]), incident.count > 1 && make("small", `${incident.count} times`)],
    owners.map((kind) => make("small", `${kind} `, ident(incident[kind]))),
    [make("pre", incident.text), wasSampled && memoryPlot(incident.usage, incident.time)],
  );
}

function timeBar({ steps, seconds }) {
  const bar = make("div.bar");
  const legend = make("small.legend", make("span", `${duration(seconds)} in all`));
  for (const step of steps) {
    const part = swatch("span", step.plugin);
    part.style.flex = `${step.seconds * 1e6} 0 0`;
    part.title = `${step.plugin} ${duration(step.seconds)}`;
    bar.append(part);
    legend.append(make("span", swatch("i.key", step.plugin), part.title));
  }
  return [bar, legend];
}

const lastJobs = (jobs) => jobs.length > 0 &&
  make("small", `job ${jobs.slice(-3).join(", ")}${jobs.length > 3 ? ` and ${jobs.length - 3} more` : ""}`);

const slowImport = ({ name, seconds, left_out }) =>
  make("small", `slow import: ${name}, ${duration(seconds)}${left_out && `; ${left_out}`}`);

function envRow(env) {
  const output = make("details", make("summary", "Output"), make("pre.output", env.output.join("\n")));
  output.open = env.state === "building";
  return row(
    ident(env.id),
    make(`b.${env.state}`, env.state),
    [env.fields.join(", "), ...env.slow_imports.map(slowImport)],
    [count(env.workers, "worker"), lastJobs(env.jobs)],
    env.size ? size(env.size) : "–",
    [...timeBar(env), env.output.length > 0 && output],
  );
}

function templateRow(template) {
  const look = { loading: "building", ready: "ready", unfit: "failed" }[template.state];
  return row(
    [make("code", template.id), template.pid && make("small", `pid ${template.pid}`)],
    make(`b.${look}`, template.state),
    [template.preloads.join(", ") || "–", make("small", template.note)],
    [count(template.forks, "fork"), lastJobs(template.jobs)],
    template.size ? size(template.size) : "–",
  );
}

function workerRow(worker, now) {
  const time = worker.start_seconds === null ? "" : `, ${duration(worker.start_seconds)}`;
  const kind = worker.type === "worker" ? "" : `, ${worker.type}`;
  const waits = [[worker.template_seconds, "for its template"], [worker.hooks_seconds, "in plugins"]]
    .filter(([seconds]) => seconds >= NOTABLE_SECONDS).map(([seconds, what]) => `${duration(seconds)} ${what}`);
  return row(
    [ident(worker.id), make("small", (worker.pid ? `pid ${worker.pid}` : "starting") + kind)],
    [worker.job ? ident(worker.job) : "no job", make("small", worker.env ? ident(worker.env) : "no env")],
    [(worker.warm ? "warm" : "plain") + time, make("small", waits.join(", ")), make("small", worker.why_plain)],
    cpuPlot(worker.usage, now),
    memoryPlot(worker.usage, now),
  );
}

// A row is redrawn only when its data changes, and not while it contains selected text. A redrawn
// row keeps its open details and its scroll position.
function fill(table, items, keyOf, draw, emptyText) {
  const old = new Map([...table.tBodies].map((body) => [body.dataset.key, body]));
  const selection = getSelection();
  const rows = items.length ? items : [null];
  rows.forEach((item, index) => {
    const key = item ? keyOf(item) : "";
    const body = old.get(key) ?? make("tbody");
    old.delete(key);
    body.dataset.key = key;
    if (table.tBodies[index] !== body) table.insertBefore(body, table.tBodies[index] ?? null);
    const data = JSON.stringify(item);
    if (body.drawn === data || (!selection.isCollapsed && selection.containsNode(body, true))) return;
    const [details, output] = [body.querySelector("details"), body.querySelector(".output")];
    const isReading = output && output.scrollTop + output.clientHeight < output.scrollHeight - 4;
    const scrollTop = isReading ? output.scrollTop : 1e9;
    body.replaceChildren(item ? draw(item) : make("tr", Object.assign(make("td.none", emptyText), { colSpan: 6 })));
    const redrawn = body.querySelector("details");
    if (details && redrawn && body.state === item.state) redrawn.open = details.open;
    body.querySelector(".output")?.scrollTo(0, scrollTop);
    Object.assign(body, { drawn: data, state: item?.state });
  });
  old.forEach((body) => body.remove());
  table.tHead.hidden = items.length === 0;
}

function draw(node) {
  colours = new Map(node.plugins.map((plugin, index) => [plugin.name, `hsl(${(index * 137.5 + 20) % 360} 60% 52%)`]));
  byId("node").textContent = `node ${short(node.node)} of ${node.cluster} · Ray ${node.ray} · rayenv ${node.rayenv}`;
  const inState = (state) => node.envs.filter((env) => env.state === state);
  const total = (figure, label) => make("li", make("b", String(figure)), make("small", label));
  const failures = node.incidents.reduce((sum, incident) => sum + incident.count, 0);
  byId("totals").replaceChildren(
    total(node.workers.length, `workers, ${node.workers.filter((worker) => worker.warm).length} of them warm`),
    total(inState("ready").length, "envs ready"),
    total(inState("building").length, "being set up"),
    total(failures, "recent failures"),
    total(size(node.store_size), `in the store, of ${size(node.store_limit)}`),
    total(size(node.templates.reduce((sum, each) => sum + each.size, 0)), `in templates, of ${size(node.templates_limit)}`),
  );

  const incidentKey = (incident) => [incident.kind, incident.env, incident.worker, incident.text].join();
  fill(byId("incidents"), node.incidents, incidentKey, incidentRow, "None.");
  for (const env of node.envs) env.workers = node.workers.filter((worker) => worker.env === env.id).length;
  const envs = ["building", "ready", "failed"].flatMap(inState);
  fill(byId("envs"), envs, (env) => env.id, envRow, "None is in use.");
  fill(byId("templates"), node.templates, (template) => template.id, templateRow, "None.");
  const hasLimit = ({ usage }) => Number(usage.cpu_limit + usage.memory_limit > 0);
  const workers = node.workers.sort((a, b) => hasLimit(b) - hasLimit(a) || b.pid - a.pid).slice(0, MOST_WORKERS);
  fill(byId("workers"), workers, (worker) => worker.id, (worker) => workerRow(worker, node.time), "None.");
  byId("workers").createCaption().textContent =
    workers.length < node.workers.length ? `The first ${MOST_WORKERS}. rayenv status lists all.` : "";

  byId("plugins").replaceChildren(...node.plugins.map((plugin) => Object.assign(
    make("li", swatch("i.key", plugin.name), plugin.name,
      make("small", `priority ${plugin.priority}${plugin.in_process ? "" : ", in a runner"}`)),
    { title: `version ${plugin.version}, serves ${plugin.fields.join(", ")}` },
  )));
}

function say(text, state) {
  Object.assign(byId("link"), { textContent: text, className: state });
}

// The token is kept for this tab and this port. A cookie would go to every port of the host.
async function refresh() {
  const token = sessionStorage.getItem("token");
  try {
    const headers = token ? { Authorization: `Bearer ${token}` } : {};
    const reply = await fetch("page.json", { headers, signal: AbortSignal.timeout(10000) });
    const isRefused = reply.status === 401 || reply.status === 403;
    byId("login").hidden = !isRefused;
    document.querySelector("main").hidden = isRefused;
    if (isRefused) return say(token ? "The token is wrong" : "", "failed");
    draw(await reply.json());
    say("Live", "ready");
  } catch (problem) {
    console.error(problem);
    say("The agent does not answer. This is what it said last.", "failed");
  }
}

byId("login").addEventListener("submit", (event) => {
  event.preventDefault();
  // Only printable ASCII is safe in a header value.
  sessionStorage.setItem("token", byId("token").value.trim().replace(/[^ -~]/g, "?"));
  byId("token").value = "";
  refresh();
});

(async function poll() {
  if (!document.hidden) await refresh();
  setTimeout(poll, POLL_MS);
})();
