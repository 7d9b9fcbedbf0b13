// Polls the status, and hands it to the parts of the page.

import { getStatus } from "./api.js";
import { clusterProblems, showCluster } from "./cluster.js";
import { byId, setProblem, setText } from "./dom.js";
import { duration, plural } from "./format.js";
import { showPartitions } from "./partitions.js";
import { showSummary } from "./summary.js";

const minPauseMs = 2000;
const maxPauseMs = 30_000;
// A large status is fetched less often: the pause is this many times what it took.
const pauseFactor = 10;

// flatten returns the partitions by id, each with its groups and its rates since the last status.
function flatten(status, last) {
  const seconds = (Date.parse(status.now) - Date.parse(last?.status.now)) / 1000;
  const comparable = seconds > 0 && status.started_at === last.status.started_at;
  const partitions = new Map();
  for (const topic of status.topics) {
    for (const p of topic.partitions) {
      const id = `${topic.name}/${p.partition}`;
      const before = last?.partitions.get(id);
      // Counters start again with each life of a topic, and with each leader.
      const continued = before?.topic.id === topic.id && before.replication?.epoch === p.replication?.epoch;
      // A leader that did not answer gave no counters to compare.
      const measured = comparable && p.loaded && !(continued && p.replication && !before.loaded);
      const rate = (counter) => (measured ? (p[counter] - (continued ? before[counter] : 0)) / seconds : 0);
      partitions.set(id, {
        ...p, id, topic, groups: [],
        recordRate: rate("appended_records"), appendRate: rate("appended_bytes"), readRate: rate("read_bytes"),
      });
    }
  }
  for (const group of status.groups) {
    for (const { topic, partition, offset, lag } of group.offsets) {
      partitions.get(`${topic}/${partition}`)?.groups.push({ name: group.name, offset, lag });
    }
  }
  return { status, partitions, hasRates: comparable };
}

function showHealth(label, problems) {
  setText(byId("health"), label);
  byId("health").className = problems.length > 0 ? "bad" : "good";
  setProblem(byId("problem"), problems.join("\n"));
}

function show({ status, partitions, hasRates }) {
  let role = status.epoch > 0 ? `writer at epoch ${status.epoch}` : "writer without a lease";
  if (status.read_only) role = "read replica";
  if (status.cluster) role = `node ${status.cluster.node}`;
  if (status.slot !== undefined) role += ` in slot ${status.slot}`;
  const uptime = duration(Date.parse(status.now) - Date.parse(status.started_at));
  setText(byId("identity"), `${role} · up ${uptime} · ${status.version}`);

  const all = [...partitions.values()];
  const failing = all.filter((p) => p.error);
  const problems = [
    ...(status.cluster ? clusterProblems(status.cluster) : [status.bucket.error && `The bucket fails: ${status.bucket.error}`]),
    failing.length > 0 && `${status.cluster ? "There are failures" : "Background work fails"} in ${plural(failing.length, "partition")}, such as ${failing[0].id}.`,
    status.groups_error && `Some groups are not shown: ${status.groups_error}`,
  ].filter(Boolean);
  showHealth(problems.length > 0 ? "Needs attention" : "Healthy", problems);
  showSummary(status, all, hasRates);
  showCluster(status.cluster);
  showPartitions(all);
}

const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

for (let last; ; ) {
  const began = performance.now();
  try {
    last = flatten(await getStatus(), last);
    show(last);
    document.body.classList.remove("stale");
  } catch (error) {
    showHealth("Not serving", [`There is no status: ${error.message}`]);
    document.body.classList.add("stale");
  }
  await sleep(Math.min(maxPauseMs, Math.max(minPauseMs, pauseFactor * (performance.now() - began))));
  // A tab that is out of sight gets no frames, and so asks nothing of the server.
  await new Promise(requestAnimationFrame);
}
