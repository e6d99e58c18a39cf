// Draws /status.json. Text enters the page only as text nodes, never as markup.
"use strict";

const REFRESH_MS = 1000;
const PATIENCE_MS = 5000;
const SAMPLES_KEPT = 120;
const MEMBERS_LABELLED = 48;
// Red and amber are kept for trouble.
const COLOURS = ["#3f7fd9", "#2fa58a", "#9468d6", "#7fa82f", "#2bb0d6", "#c76bb8", "#6676a3"];

const samples = [];

const colourOf = (index, up) => up ? COLOURS[index % COLOURS.length] : "var(--bad)";
const count = value => value.toLocaleString("en");
const milliseconds = us => `${(us / 1000).toFixed(us < 10000 ? 2 : 0)} ms`;

function bytes(value) {
  const units = ["B", "kB", "MB", "GB", "TB"];
  let unit = 0;
  for (; value >= 1000 && unit + 1 < units.length; unit++) value /= 1000;
  return `${value.toFixed(unit ? 1 : 0)} ${units[unit]}`;
}

function furnish(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

const html = (tag, attributes, ...children) =>
  furnish(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  furnish(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const fill = (id, children) => document.getElementById(id).replaceChildren(...children);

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
  members.forEach((member, index) => {
    const to = from + size(member) / total;
    if (to - from > 2 * gap) {
      const look = member.up ? {} : {"stroke-dasharray": "3 4"};
      const shape = band(arc(160, from + gap, to - gap), colourOf(index, member.up), 26,
        {class: "share", ...look});
      shape.append(svg("title", {}, `${member.id} ${member.address} ${member.condition}`));
      shapes.push(shape);
    }
    const [x, y] = point(187, (from + to) / 2);
    if (members.length <= MEMBERS_LABELLED) shapes.push(svg("text", {x, y}, index + 1));
    from = to;
  });
  return shapes;
}

function drawPartitions({primaries, moving}) {
  const slice = (radius, from, to) => arc(radius, from / primaries.length, to / primaries.length);
  const paths = new Map();
  for (let from = 0, to = 1; from < primaries.length; from = to++) {
    while (primaries[to] === primaries[from]) to++;
    paths.set(primaries[from], (paths.get(primaries[from]) ?? "") + slice(122, from, to));
  }
  return [
    ...[...paths].map(([index, path]) =>
      band(path, colourOf(index, index >= 0), 34, {class: "partitions"})),
    band(moving.map(each => slice(96, each, each + 1)).join(""), "var(--busy)", 10),
  ];
}

function drawRing(status) {
  if (!status.ring) return [svg("text", {}, "not in a ring")];
  return [
    ...drawShares(status.members),
    ...drawPartitions(status.map),
    svg("text", {y: -14, style: "font-size: 26px"},
      `${status.metrics.members_up} of ${status.metrics.members} up`),
    svg("text", {y: 14}, `${count(status.ring.partitions)} partitions`),
    svg("text", {y: 31}, `${status.ring.replicas} replicas`),
  ];
}

// One strip of the history, with the newest sample at the right edge.
function drawStrip(metric, label, top, height, ceiling, colour) {
  const y = value => top + height * (1 - value / ceiling);
  const x = index => 636 - (samples.length - 1 - index) * 632 / (SAMPLES_KEPT - 1);
  const points = samples.map((sample, index) => `${x(index)},${y(sample.metrics[metric])}`);
  return {y, shapes: [
    svg("text", {y: top - 6}, label),
    band(`M0,${y(0)} H640`, "var(--line)", 1),
    band(`M${points.join(" L")}`, colour, 2),
    svg("circle", {cx: 636, cy: y(samples.at(-1).metrics[metric]), r: 3, fill: colour}),
  ]};
}

function drawHistory({threshold_us}) {
  const peak = metric => Math.max(1, ...samples.map(sample => sample.metrics[metric]));
  const reads = drawStrip("read_p99_us", "read p99", 18, 90,
    1.15 * Math.max(threshold_us, peak("read_p99_us")), "var(--plain)");
  const slices = drawStrip("slices", "slices a second", 140, 46, peak("slices"), "var(--good)");
  const threshold = threshold_us ? [
    band(`M0,${reads.y(threshold_us)} H640`, "var(--bad)", 1, {"stroke-dasharray": "5 4"}),
    svg("text", {x: 640, y: reads.y(threshold_us) - 5, "text-anchor": "end"}, "threshold"),
  ] : [];
  return [...reads.shapes, ...threshold, ...slices.shapes];
}

function rate(metric) {
  if (samples.length < 2) return "-";
  const [before, now] = samples.slice(-2);
  const grown = Math.max(0, now.metrics[metric] - before.metrics[metric]);
  return `${bytes(grown * 1000 / (now.at - before.at))}/s`;
}

const figures = pairs => Object.entries(pairs).map(([name, value]) =>
  html("div", {}, html("dt", {}, name), html("dd", {}, value)));

function memberRow(member, index, status) {
  const offset = member.clock_offset_us;
  const cells = texts => texts.map(text => html("td", {}, text));
  return html("tr", {},
    html("td", {style: `border-left-color: ${colourOf(index, member.up)}`}, index + 1),
    ...cells([member.id + (member.self ? " (this)" : ""), member.address || "-",
      member.zone || "-"]),
    html("td", {class: member.condition}, member.condition),
    ...cells([
      `${count(member.share)} (${(100 * member.share / status.ring.partitions).toFixed(0)}%)`,
      count(member.partitions_owned), count(member.partitions_led), count(member.items),
      bytes(member.bytes), member.up && !member.self ? milliseconds(member.round_trip_us) : "-",
      offset === null ? "-" : `${offset < 0 ? "" : "+"}${(offset / 1e6).toFixed(2)} s`]));
}

function showHealth(text, look) {
  fill("health", [text]);
  document.getElementById("health").className = look;
  document.title = `${text} - ringcached`;
}

function show(status) {
  const {metrics} = status;
  samples.push({at: performance.now(), metrics});
  samples.splice(0, samples.length - SAMPLES_KEPT);
  showHealth(status.health, status.health);
  fill("identity", [(status.ring ?
    `ring ${status.ring.id}, seen from ${status.router ? "a router" : `node ${status.node}`}, ` :
    "") + `version ${status.version}`]);
  fill("problems", status.problems.map(problem => html("div", {},
    html("p", {}, html("strong", {class: problem.severity}, problem.severity), " ", problem.what),
    html("p", {class: "faint"}, problem.remedy))));
  fill("ring", drawRing(status));
  fill("admission", figures({
    [`Read p99, last ${metrics.window_seconds} s`]: milliseconds(metrics.read_p99_us),
    "Threshold": metrics.threshold_us ? milliseconds(metrics.threshold_us) : "off",
    "Slices a second": count(metrics.slices),
  }));
  fill("history", drawHistory(metrics));
  fill("transfers", figures({
    "Partitions moving": count(metrics.partitions_moving),
    "Catching up": count(metrics.partitions_behind),
    "Transfer": rate("transfer_bytes"),
    "Repair": rate("repair_bytes"),
    "Hints pending": count(metrics.hints_pending),
  }));
  fill("members", status.members.map((member, index) => memberRow(member, index, status)));
}

async function refresh() {
  const status = await fetch("status.json", {signal: AbortSignal.timeout(PATIENCE_MS)})
    .then(reply => reply.json()).catch(() => null);
  setTimeout(refresh, REFRESH_MS);
  document.querySelector("main").className = status ? "" : "stale";
  if (status) show(status);
  else showHealth("this node does not answer", "error");
}

refresh();
