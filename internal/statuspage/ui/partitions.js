// The table of partitions. It holds one page of rows however many partitions
// there are, and updates them in place, so that focus outlasts a refresh.

import { byId, element, setProblem, setText } from "./dom.js";
import { bytes, count, duration, plural } from "./format.js";
import { browse } from "./records.js";

const pageRows = 50;
// maxPins bounds the groups drawn on one bar. Those that lag most are kept.
const maxPins = 20;
const maxNameChars = 200;

const tiers = [["remote", "Bucket only"], ["both", "Both"], ["local", "Local only"]];

// Each order is by a figure, greatest first. Ties keep the server's order, which is by name.
const orders = {
  name: (p) => (p.topic.internal ? 0 : 1),
  size: (p) => Math.max(p.remote_bytes, p.local_bytes),
  upload: (p) => p.upload_lag_ms,
  group: (p) => p.groups.reduce((most, g) => Math.max(most, g.lag ?? 0), -1),
  replicas: ({ replication: r }) => (r?.leader < 0 ? 2 : Number(r?.under_replicated ?? 0)),
};

const clamp = (n, low, high) => Math.min(Math.max(n, low), high);

class Row {
  name = Object.assign(element("button", ""), { title: "Browse the records" });
  durability = element("small", "");
  replicas = element("small", "");
  parts = tiers.map(([tier]) => element("div", tier));
  pins = element("div", "");
  start = element("small", "");
  end = element("small", "");
  problem = element("small", "bad");
  figures = Array.from({ length: 4 }, () => element("td", "number"));
  lag = element("span", "");
  laggard = element("small", "");
  node = element("tr", "",
    element("td", "", this.name, this.durability, this.replicas),
    element("td", "",
      element("div", "track", element("div", "bar", ...this.parts), this.pins),
      element("div", "ends", this.start, this.end), this.problem),
    ...this.figures,
    element("td", "number", this.lag, this.laggard));

  show(p) {
    setText(this.name, p.id);
    this.name.onclick = () => browse(p.topic.name, p.partition);
    setText(this.durability, `${p.topic.durability} durability`);
    setText(this.start, p.loaded ? count(p.start) : "not loaded yet");
    setText(this.end, p.loaded ? count(p.end) : "");
    setProblem(this.problem, p.error ?? "");
    const figures = [
      p.local_bytes && bytes(p.local_bytes), p.remote_bytes && bytes(p.remote_bytes),
      p.appendRate && `${bytes(p.appendRate)}/s`, p.upload_lag_ms && duration(p.upload_lag_ms),
    ];
    figures.forEach((text, i) => setText(this.figures[i], text || "–"));
    this.showReplicas(p.replication);
    this.showTiers(p);
    this.showGroups(p);
  }

  showReplicas(r) {
    this.replicas.hidden = !r;
    if (!r) return;
    setText(this.replicas, r.leader < 0 ? "no leader" : `leader ${r.leader} · ${r.in_sync.length} of ${r.replicas.length} in sync`);
    this.replicas.title = `Epoch ${r.epoch}. Replicas: ${r.replicas.join(", ")}. In sync: ${r.in_sync.join(", ") || "none"}.`;
    this.replicas.className = r.under_replicated ? "bad" : "";
  }

  showTiers({ start, local_start, shipped, end }) {
    const localStart = clamp(local_start, start, end);
    const borders = [start, localStart, clamp(shipped, localStart, end), end];
    this.parts.forEach((part, i) => {
      const [from, to] = borders.slice(i);
      part.hidden = from === to;
      part.style.flexGrow = to - from;
      part.title = from === to ? "" : `${tiers[i][1]}: ${count(from)} to ${count(to - 1)}`;
    });
  }

  showGroups({ groups, start, end }) {
    // Where the lag is not known, neither is the place on the bar.
    const shown = groups.filter((g) => g.lag !== undefined).toSorted((a, b) => b.lag - a.lag).slice(0, maxPins);
    while (this.pins.children.length > shown.length) this.pins.lastChild.remove();
    shown.forEach(({ name, offset, lag }, i) => {
      const pin = this.pins.children[i] ?? this.pins.appendChild(element("i", "pin"));
      pin.style.left = `${end > start ? (100 * (clamp(offset, start, end) - start)) / (end - start) : 100}%`;
      pin.title = `${name.slice(0, maxNameChars)}: at ${count(offset)}, ${count(lag)} behind`;
    });
    setText(this.lag, shown.length > 0 ? count(shown[0].lag) : "–");
    setText(this.laggard, shown[0]?.name.slice(0, maxNameChars) ?? "");
  }
}

const rows = [];
let partitions = [];
let page = 0;

function render() {
  const wanted = byId("filter").value.trim().toLowerCase();
  const has = (name) => name.toLowerCase().includes(wanted);
  const figure = orders[byId("order").value];
  const matches = partitions.filter((p) => has(p.id) || p.groups.some((g) => has(g.name))).sort((a, b) => figure(b) - figure(a));

  const lastPage = Math.max(0, Math.ceil(matches.length / pageRows) - 1);
  page = clamp(page, 0, lastPage);
  const first = page * pageRows;
  const shown = matches.slice(first, first + pageRows);
  while (rows.length > shown.length) rows.pop().node.remove();
  while (rows.length < shown.length) {
    rows.push(new Row());
    byId("partitions").tBodies[0].append(rows.at(-1).node);
  }
  shown.forEach((p, i) => rows[i].show(p));

  let caption = plural(matches.length, "partition");
  if (lastPage > 0) caption = `${count(first + 1)}–${count(first + shown.length)} of ${caption}`;
  if (partitions.length === 0) caption = "There are no topics yet. Try: echo hello | tierlog produce greetings";
  setText(byId("shown"), caption);
  Object.assign(byId("previous"), { hidden: lastPage === 0, disabled: page === 0 });
  Object.assign(byId("next"), { hidden: lastPage === 0, disabled: page === lastPage });
}

function turnTo(wanted) {
  page = wanted;
  render();
}

byId("filter").oninput = byId("order").onchange = () => turnTo(0);
byId("previous").onclick = () => turnTo(page - 1);
byId("next").onclick = () => turnTo(page + 1);

export function showPartitions(all) {
  partitions = all;
  render();
}
