// Draws /status.json. Text enters the page only as text nodes, never as markup.
"use strict";

const REFRESH_MS = 1000;
const PATIENCE_MS = 5000;
const CHART_SPANS_MIN = [1, 2, 4, 8, 16];
const KEPT_MS = 15 * 60000;
const SAMPLE_EVERY_MS = 2000;
const SAMPLE_GAP_MS = 10000; // a chart's line is broken across a longer one
const MEMBERS_LABELLED = 24;
const UNKNOWN = "–";
// Red and amber are kept for trouble.
const COLOURS = ["#3f7fd9", "#2fa58a", "#9468d6", "#7fa82f", "#2bb0d6", "#c76bb8", "#6676a3"];

let latest = null; // the last status that came, with its `at`
let fault = null;  // why the one after it did not
const colours = new Map(); // by id, so that a node keeps its colour when others come and go
const recorded = new Map(); // by subject: the samples since this page was opened

// ---- Numbers ----

const known = value => Number.isFinite(value);
const ifKnown = format => value => known(value) ? format(value) : UNKNOWN;
const rounded = value => value.toLocaleString("en",
  value < 100 ? {maximumSignificantDigits: 3} : {maximumFractionDigits: 0});
const count = ifKnown(rounded);
const brief = value =>
  value.toLocaleString("en", {notation: "compact", maximumSignificantDigits: 3});
const perSecond = ifKnown(value => `${rounded(value)}/s`);
const percent = ifKnown(share => `${+(100 * share).toFixed(1)}%`);
const milliseconds = ifKnown(us => `${rounded(us / 1000)} ms`);
const clock = time => new Date(time).toLocaleTimeString("en-GB");

const bytes = ifKnown(value => {
  const units = ["B", "kB", "MB", "GB", "TB"];
  let unit = 0;
  for (; value >= 999.5 && unit + 1 < units.length; unit++) value /= 1000;
  return `${rounded(value)} ${units[unit]}`;
});

function duration(seconds) {
  if (seconds < 90) return `${Math.ceil(seconds)} s`;
  return seconds < 5400 ? `${Math.round(seconds / 60)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

// Vitals count over a window. What they lack is NaN or undefined here.
function rates(vitals) {
  const rate = name => vitals?.[name] / latest.vitals_window_s;
  return {
    ...vitals,
    requests: rate("requests"),
    errors: rate("errors"),
    read_p99_us: vitals?.read_p99_us || NaN, // 0 is for no reads
    hitRate: vitals?.hits / (vitals?.hits + vitals?.misses),
  };
}

// ---- The document ----

function furnish(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

const html = (tag, attributes, ...children) =>
  furnish(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  furnish(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
// So that a right-to-left mark in a name cannot reorder what stands beside it.
const usersText = text => html("bdi", {}, text);

const keyOf = node => node.dataset?.key;

// Replaces only what differs, which leaves a selection in all other text alone.
function patchText(node, text) {
  const old = node.data;
  let start = 0, end = 0;
  while (start < old.length && old[start] === text[start]) start++;
  while (end < Math.min(old.length, text.length) - start && old.at(-1 - end) === text.at(-1 - end))
    end++;
  node.replaceData(start, old.length - start - end, text.slice(start, text.length - end));
}

function patch(node, wanted) {
  if (node.nodeType === Node.TEXT_NODE) {
    if (node.data !== wanted.data) patchText(node, wanted.data);
    return;
  }
  for (const name of node.getAttributeNames())
    if (!wanted.hasAttribute(name)) node.removeAttribute(name);
  for (const {name, value} of wanted.attributes)
    if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  patchChildren(node, [...wanted.childNodes]);
}

// Keeps the nodes that are there, and so the selection, the focus and the scroll position.
function patchChildren(parent, wanted) {
  const keys = new Set(wanted.map(keyOf));
  for (const child of [...parent.childNodes])
    if (keyOf(child) !== undefined && !keys.has(keyOf(child))) child.remove();
  let next = parent.firstChild;
  for (const child of wanted) {
    if (next?.nodeName === child.nodeName && keyOf(next) === keyOf(child)) {
      patch(next, child);
      next = next.nextSibling;
    } else {
      parent.insertBefore(child, next);
    }
  }
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

const fill = (id, ...children) =>
  patchChildren(document.getElementById(id), [...html("div", {}, ...children).childNodes]);

const figure = (name, value, note = "", look = "") => html("div", {},
  html("dt", {}, name), html("dd", {class: look}, value), html("dd", {class: "faint"}, note));

// A column is [heading, row => the cell's children, optionally row => its class].
function table(columns, rows) {
  const look = (column, row) => column[2]?.(row) ?? "";
  return html("table", {},
    html("thead", {}, html("tr", {}, ...columns.map(column =>
      html("th", {class: look(column, {}).includes("name") ? "name" : ""}, column[0])))),
    html("tbody", {}, ...rows.map(row =>
      html("tr", {"data-key": row.key, style: row.style ?? ""}, ...columns.map(column =>
        html("td", {"data-heading": column[0], class: look(column, row)},
          ...[column[1](row)].flat()))))));
}

const noted = (value, note) => [value, html("small", {}, note)];

// ---- Charts ----

// The least of 1, 2, 4, 6, 8 or 10 times a power of ten that is not below the value.
function ceilingOf(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [1, 2, 4, 6, 8, 10].find(step => step * power >= value);
}

function chart({title, name, format, least, colour = "var(--plain)", threshold = 0}, samples) {
  const [left, right, top, bottom] = [54, 354, 8, 98];
  const oldestMin = (latest.at - (samples[0]?.at ?? latest.at)) / 60000;
  const spanMin = CHART_SPANS_MIN.find(span => span >= oldestMin) ?? CHART_SPANS_MIN.at(-1);
  const ceiling = ceilingOf(
    Math.max(least, threshold, ...samples.map(sample => sample[name]).filter(known)));
  const x = at => (right - (right - left) * (latest.at - at) / 60000 / spanMin).toFixed(1);
  const y = value => +(bottom - (bottom - top) * value / ceiling).toFixed(1);
  const rule = (value, stroke, more = {}) =>
    svg("path", {d: `M${left},${y(value)} H${right}`, stroke, ...more});
  // Each run starts with a line of no length, whose round cap shows a lone sample.
  const line = samples.map((sample, index) => {
    const before = samples[index - 1];
    const joined = known(before?.[name]) && sample.at - before.at < SAMPLE_GAP_MS;
    return known(sample[name]) ?
      `${joined ? "L" : "M"}${x(sample.at)},${y(sample[name])}${joined ? "" : "h0"}` : "";
  }).join("");
  return html("figure", {"data-key": name}, html("figcaption", {}, title),
    svg("svg", {viewBox: "0 0 360 118", role: "img", "aria-label": title},
      ...[0, ceiling / 2, ceiling].flatMap(value => [rule(value, "var(--line)"),
        svg("text", {x: left - 6, y: y(value) + 4, "text-anchor": "end"}, format(value))]),
      ...[["start", 1], ["middle", 0.5], ["end", 0]].map(([anchor, part]) => {
        const at = latest.at - part * spanMin * 60000;
        return svg("text", {x: x(at), y: 114, "text-anchor": anchor}, clock(at));
      }),
      ...threshold ? [rule(threshold, "var(--bad)", {"stroke-dasharray": "5 4"})] : [],
      svg("path", {class: "series", d: line, stroke: colour, "stroke-width": 2, fill: "none",
        "stroke-linecap": "round", "stroke-linejoin": "round"})));
}

const TRAFFIC_CHARTS = [
  {title: "Requests a second", name: "requests", format: brief, least: 1},
  {title: "Hit rate", name: "hitRate", format: percent, least: 1, colour: "var(--good)"},
  {title: "Errors a second", name: "errors", format: brief, least: 1, colour: "var(--bad)"},
];
const LATENCY_CHART = {title: "Read p99", name: "read_p99_us", format: milliseconds, least: 100};
const SPACE_CHARTS = [
  {title: "Memory", name: "ram_bytes", format: bytes, least: 1000},
  {title: "Disk", name: "disk_bytes", format: bytes, least: 1000},
];

function ringSamples({timeline, vitals, at}) {
  const names = Object.keys(timeline);
  const past = timeline.age_ms.map((age, index) => ({
    ...rates(Object.fromEntries(names.map(name => [name, timeline[name][index]]))), at: at - age}));
  return [...past, {...rates(vitals), at}];
}

const allNodes = status =>
  [...status.members, ...status.routers.map(router => ({...router, router: true}))];
const allPrefixes = status => status.ring_prefixes?.prefixes ?? [];
const prefixName = prefix => `"${prefix.prefix}"`;

// What there can be charts of, besides the ring.
const subjects = status => [
  ...allNodes(status).map(node => ({
    key: `node ${node.id}`, label: `${node.router ? "router" : "node"} ${node.id} ${node.address}`,
    values: rates(node.up ? node.vitals : null),
    charts: [...TRAFFIC_CHARTS, LATENCY_CHART, ...node.router ? [] : SPACE_CHARTS]})),
  ...allPrefixes(status).map(prefix => ({
    key: `prefix ${prefixName(prefix)}`, label: `prefix ${prefixName(prefix)}`,
    values: rates(prefix),
    charts: [...TRAFFIC_CHARTS,
      {title: "Data, all copies", name: "bytes", format: bytes, least: 1000}]})),
];

function record(status) {
  const {slices, read_p99_us} = status.metrics;
  const present = [...subjects(status), {key: "admission", values: {slices, read_p99_us}}];
  for (const {key, values} of present) {
    const samples = recorded.get(key) ?? [];
    if (!(status.at - samples.at(-1)?.at < SAMPLE_EVERY_MS))
      samples.push({...values, at: status.at});
    recorded.set(key, samples);
  }
  for (const [key, samples] of recorded) {
    while (status.at - samples[0]?.at > KEPT_MS) samples.shift();
    if (!samples.length) recorded.delete(key);
  }
}

function showCharts(status) {
  const choices = subjects(status);
  fill("subject", ...[{key: "ring", label: "the ring"}, ...choices].map(({key, label}) =>
    html("option", {value: key, "data-key": key}, label)));
  const chosen = choices.find(({key}) => key === document.getElementById("subject").value);
  const samples = chosen ? recorded.get(chosen.key) : ringSamples(status);
  const charts = chosen?.charts ??
    [...TRAFFIC_CHARTS, {...LATENCY_CHART, title: "Read p99 of the slowest node"}, ...SPACE_CHARTS];
  fill("period", `${chosen ? "since this page was opened" : "as this node remembers them"}; ` +
    `rates are over ${status.vitals_window_s} s`);
  fill("charts", ...charts.map(each => chart(each, samples)));
}

// ---- The ring ----

function colourOf(member) {
  if (!colours.has(member.id)) colours.set(member.id, COLOURS[colours.size % COLOURS.length]);
  return member.up ? colours.get(member.id) :
    member.condition === "down" ? "var(--bad)" : "var(--busy)";
}

// Angles are in turns, clockwise from the top.
function point(radius, angle) {
  return [radius * Math.sin(2 * Math.PI * angle), -radius * Math.cos(2 * Math.PI * angle)];
}

// In two halves, since one arc cannot draw a whole circle.
function arc(radius, from, to) {
  const half = `A${radius},${radius} 0 0 1`;
  return `M${point(radius, from)} ${half} ${point(radius, (from + to) / 2)} ` +
    `${half} ${point(radius, to)}`;
}

const band = (path, colour, width, attributes = {}) =>
  svg("path", {d: path, stroke: colour, "stroke-width": width, fill: "none", ...attributes});

function drawShares(members) {
  const size = member => Math.max(member.share, member.state === "leaving" ?
    member.partitions_owned : 0);
  const total = members.reduce((sum, member) => sum + size(member), 0) || 1;
  const gap = members.length > 1 ? Math.min(0.003, 0.1 / members.length) : 0;
  const shapes = [];
  let from = 0;
  for (const member of members) {
    const to = from + size(member) / total;
    if (to - from > 2 * gap) {
      const look = member.up ? {} : {"stroke-dasharray": "3 4"};
      const shape = band(arc(156, from + gap, to - gap), colourOf(member), 26,
        {class: "share", ...look});
      shape.append(svg("title", {}, `${member.id} ${member.address} ${member.condition}`));
      shapes.push(shape);
    }
    const [x, y] = point(188, (from + to) / 2);
    if (members.length <= MEMBERS_LABELLED) shapes.push(svg("text", {x, y}, member.id.slice(0, 4)));
    from = to;
  }
  return shapes;
}

function drawPartitions({primaries, moving}, members) {
  const slice = (radius, from, to) => arc(radius, from / primaries.length, to / primaries.length);
  const paths = new Map();
  for (let from = 0, to = 1; from < primaries.length; from = to++) {
    while (primaries[to] === primaries[from]) to++;
    paths.set(primaries[from], (paths.get(primaries[from]) ?? "") + slice(120, from, to));
  }
  return [
    ...[...paths].map(([index, path]) =>
      band(path, index < 0 ? "var(--bad)" : colourOf(members[index]), 34, {class: "partitions"})),
    band(moving.map(each => slice(95, each, each + 1)).join(""), "var(--busy)", 10),
  ];
}

const membersUp = ({metrics}) =>
  fault ? "unknown" : `${metrics.members_up} of ${metrics.members} up`;

function drawRing(status) {
  if (!status.ring) return [svg("text", {}, "not in a ring")];
  return [
    svg("g", {}, ...drawShares(status.members)),
    svg("g", {}, ...drawPartitions(status.map, status.members)),
    svg("text", {y: -14, style: "font-size: 26px"}, membersUp(status)),
    svg("text", {y: 14}, `${count(status.ring.partitions)} partitions`),
    svg("text", {y: 31}, `${status.ring.replicas} replicas`),
  ];
}

// ---- Tables ----

const TRAFFIC_COLUMNS = [
  ["Requests/s", row => count(row.now.requests)],
  ["Hit rate", row => percent(row.now.hitRate)],
  ["Errors/s", row => count(row.now.errors), row => row.now?.errors ? "error" : ""],
];

const conditionOf = node => fault ? "unknown" : node.condition ?? (node.up ? "up" : "down");
const offset =
  ifKnown(us => `clock ${us <= -5000 ? "−" : "+"}${(Math.abs(us) / 1e6).toFixed(2)} s`);

// The sizes of a node that is down are the last that it told; its rates are unknown.
const NODE_COLUMNS = [
  ["Node", node => noted(node.id, usersText(node.address || "no peer address")), () => "name"],
  ["Zone", node => usersText(node.zone || UNKNOWN), () => "name"],
  ["State", node => noted(conditionOf(node),
    [node.router && "router", node.self && "this one",
      !node.up && node.vitals && "sizes as last seen"].filter(Boolean).join(", ")),
  node => `name ${conditionOf(node)}`],
  ...TRAFFIC_COLUMNS,
  ["Read p99", node => milliseconds(node.now.read_p99_us)],
  ["Memory", ({vitals}) => vitals?.ram_limit_bytes ?
    noted(bytes(vitals.ram_bytes), `of ${bytes(vitals.ram_limit_bytes)}`) : UNKNOWN],
  ["Disk", ({vitals}) => vitals?.disk_bytes ?
    noted(bytes(vitals.disk_bytes), `${bytes(vitals.disk_free_bytes)} free`) : UNKNOWN,
  node => latest.problems.some(each => each.node && each.node === node.id &&
    each.code.startsWith("disk-")) ? "error" : ""],
  ["Items", node => known(node.items) ? noted(count(node.items), bytes(node.bytes)) : UNKNOWN],
  ["Partitions", node => node.router ? UNKNOWN : noted(
    `${count(node.partitions_owned)} of ${count(node.share)}`,
    `leads ${count(node.partitions_led)}`)],
  ["Round trip", node => noted(node.up && !node.self ? milliseconds(node.round_trip_us) : UNKNOWN,
    known(node.clock_offset_us) ? offset(node.clock_offset_us) : "")],
];

const PREFIX_COLUMNS = [
  ["Prefix", prefix => usersText(prefixName(prefix)), () => "name"],
  ...TRAFFIC_COLUMNS,
  ["Items, all copies", prefix => count(prefix.items)],
  ["Data, all copies", prefix => bytes(prefix.bytes)],
  ["Evictions/s", prefix => count(prefix.evictions / latest.vitals_window_s)],
];

function showTables(status) {
  const nodes = allNodes(status).map(node => ({...node, key: node.id,
    style: `--node: ${node.router ? "var(--line)" : colourOf(node)}`,
    now: rates(node.up && !fault ? node.vitals : null)}));
  fill("nodes", ...nodes.length ? [html("h2", {}, "Nodes"), table(NODE_COLUMNS, nodes)] : []);

  const prefixes = allPrefixes(status).map(prefix =>
    ({...prefix, key: prefixName(prefix), now: rates(fault ? null : prefix)}));
  const {answered, asked} = status.ring_prefixes ?? {};
  fill("prefixes", ...prefixes.length ? [
    html("h2", {}, "Prefixes"), table(PREFIX_COLUMNS, prefixes),
    html("p", {class: "warning"}, ...answered < asked ?
      [`Only ${answered} of ${asked} nodes have answered so far.`] : [])] : []);
}

// ---- The rest ----

function showTotals(status) {
  const now = rates(fault ? null : status.vitals);
  const allUp = status.metrics.members_up === status.metrics.members;
  const disks = status.members.filter(member => member.up && member.vitals?.disk_bytes);
  const leastFree = Math.min(...disks.map(member => member.vitals.disk_free_bytes));
  fill("totals",
    figure("Members", status.ring ? membersUp(status) : UNKNOWN,
      fault ? "" : `client connections: ${count(now.connections)}`, allUp ? "" : "warning"),
    figure("Requests", perSecond(now.requests), fault ? "" :
      `${bytes((now.bytes_read + now.bytes_written) / status.vitals_window_s)}/s`),
    figure("Hit rate", percent(now.hitRate)),
    figure("Errors", perSecond(now.errors),
      now.errors ? `${percent(Math.min(1, now.errors / now.requests))} of requests` : "",
      now.errors ? "error" : ""),
    figure("Read p99", milliseconds(now.read_p99_us), "on the slowest node"),
    figure("Memory", bytes(now.ram_bytes), fault ? "" : `of ${bytes(now.ram_limit_bytes)}`),
    figure("Disk", disks.length ? bytes(now.disk_bytes) : UNKNOWN,
      disks.length && !fault ? `${bytes(leastFree)} free on the fullest` : ""));
}

function showProgress({progress}) {
  if (!progress || fault) return fill("progress");
  const left = progress.seconds_left === null ? "time left unknown" :
    `about ${duration(progress.seconds_left)} left`;
  fill("progress", html("h2", {}, "Partitions are moving or catching up"),
    html("progress", {max: progress.total, value: progress.done}),
    html("p", {}, `${count(progress.done)} of ${count(progress.total)} done on the node with ` +
      `the most; ${left}`));
}

function showEvents({events}) {
  const today = new Date().toDateString();
  fill("events", ...events.map(({serial, time, kind, what}) => {
    const date = new Date(time * 1000);
    const day = date.toDateString() === today ? "" : `${date.toLocaleDateString("sv")} `;
    return html("li", {"data-key": `${time} ${serial}`},
      html("span", {class: "faint"}, day + clock(date)), " ",
      html("strong", {class: kind}, kind), " ", usersText(what));
  }).reverse());
}

function showBackground({metrics, before, at}) {
  const rate = name => before && !fault ?
    `${bytes(Math.max(0, metrics[name] - before.metrics[name]) * 1000 / (at - before.at))}/s` :
    UNKNOWN;
  fill("background",
    figure("Threshold", metrics.threshold_us ? milliseconds(metrics.threshold_us) : "off"),
    figure("Slices a second", count(metrics.slices)),
    figure("Transfer", rate("transfer_bytes")),
    figure("Repair", rate("repair_bytes")),
    figure("Hints pending", count(metrics.hints_pending)));
  fill("admission", ...[
    {...LATENCY_CHART, title: "Read p99, and its threshold", threshold: metrics.threshold_us},
    {title: "Slices a second", name: "slices", format: brief, least: 10, colour: "var(--good)"},
  ].map(each => chart(each, recorded.get("admission"))));
}

function showHeader(status) {
  const health = fault ? "no contact" : status.health;
  fill("health", health);
  document.getElementById("health").className = fault ? "error" : health;
  document.title = `${health} - ringcached`;
  document.querySelector("main").className = fault ? "stale" : "";
  const since = status ?
    ` What is below is from ${clock(status.at)}; try another node's page.` : "";
  fill("contact", ...fault ? [`${fault}.${since}`] : []);
}

function showStatus(status) {
  fill("identity", (status.ring ?
    `ring ${status.ring.id}, seen from ${status.router ? "router" : "node"} ${status.node}, ` :
    "") + `version ${status.version}`);
  fill("problems", ...status.problems.map(({severity, code, node, what, remedy}) =>
    html("div", {"data-key": `${severity} ${code} ${node ?? ""}`},
      html("p", {}, html("strong", {class: severity}, severity), " ", usersText(what)),
      html("p", {class: "faint"}, remedy))));
  showProgress(status);
  showTotals(status);
  showCharts(status);
  showTables(status);
  fill("ring", ...drawRing(status));
  showEvents(status);
  showBackground(status);
}

// A proxy may answer in the node's place, with any status and any body.
async function fetchStatus() {
  const reply = await fetch("status.json", {signal: AbortSignal.timeout(PATIENCE_MS)})
    .catch(() => { throw new Error("This node does not answer"); });
  if (!reply.ok) throw new Error(`The answer was HTTP ${reply.status}`);
  const status = await reply.json().catch(() => null);
  const lists = ["problems", "members", "routers", "events"];
  if (!status?.metrics || !status.timeline || !lists.every(name => Array.isArray(status[name])))
    throw new Error("The answer was not this version's status");
  return status;
}

async function refresh() {
  try {
    const status = await fetchStatus();
    const before = latest && {at: latest.at, metrics: latest.metrics};
    latest = {...status, at: Date.now(), before};
    fault = null;
    record(latest);
  } catch (error) {
    fault = error.message;
  }
  setTimeout(refresh, REFRESH_MS);
  showHeader(latest);
  if (latest) showStatus(latest);
}

document.getElementById("subject").addEventListener("change", () => showCharts(latest));
refresh();
