// The cards at the top of the page.

import { byId, setText } from "./dom.js";
import { bytes, count, duration, plural } from "./format.js";

// maxSamples bounds a chart's history.
const maxSamples = 90;
const histories = { appends: [], reads: [], upload: [] };

function fill(id, figure, note) {
  setText(byId(id).querySelector("strong"), figure);
  setText(byId(id).querySelector("p"), note);
}

// plot adds a sample to a card's chart, which is 100 wide and 30 high and starts at zero.
function plot(id, value) {
  const history = histories[id];
  if (history.push(value) > maxSamples) history.shift();
  if (history.length < 2) return;
  const top = Math.max(...history, 1);
  const points = history.map((v, i) => `${(100 * i) / (history.length - 1)},${28 - (26 * v) / top}`).join(" ");
  byId(id).querySelector("polyline").setAttribute("points", points);
  byId(id).querySelector("polygon").setAttribute("points", `0,30 ${points} 100,30`);
}

export function showSummary({ upload_lag_ms: lag, disk, cache, bucket, cluster }, partitions, hasRates) {
  const sum = (field) => partitions.reduce((total, p) => total + p[field], 0);

  if (hasRates) {
    const lookups = cache.hits + cache.misses;
    const hitRate = lookups > 0 ? `${count((100 * cache.hits) / lookups)}% chunk cache hits` : "none from the bucket so far";
    fill("appends", `${bytes(sum("appendRate"))}/s`, `${count(sum("recordRate"))} records/s`);
    fill("reads", `${bytes(sum("readRate"))}/s`, hitRate);
    plot("appends", sum("appendRate"));
    plot("reads", sum("readRate"));
  }
  if (lag > 0) fill("upload", duration(lag), `${bytes(sum("unshipped_bytes"))} not in the bucket`);
  else if (cluster?.leaderless || cluster?.members.some((m) => !m.vitals)) fill("upload", "Unknown", "not every partition has a leader that answers");
  else fill("upload", "None", "the bucket has every record");
  plot("upload", lag);

  fill("disk", bytes(disk.bytes), `of ${bytes(disk.limit)}${cluster ? " on this node" : ""}; ${bytes(cache.bytes)} is cache`);
  byId("disk").querySelector(".gauge div").style.width = `${(100 * disk.bytes) / disk.limit}%`;
  fill("bucket", bytes(sum("remote_bytes")), `of log in ${plural(sum("remote_segments"), "segment")}`);
  const address = byId("bucket").querySelector("code");
  setText(address, (address.title = bucket.url ?? ""));
}
