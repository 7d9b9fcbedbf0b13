// The table of a cluster's members. A single node has none.

import { byId, element, setText } from "./dom.js";
import { bytes, count, duration, plural } from "./format.js";

const textColumns = 4;

function troubles({ error, vitals }) {
  return [
    error,
    vitals?.bucket_error && `the bucket fails: ${vitals.bucket_error}`,
    vitals?.etcd_error && `etcd fails: ${vitals.etcd_error}`,
  ].filter(Boolean);
}

export function clusterProblems({ members, under_replicated, under_min_in_sync, leaderless }) {
  return [
    leaderless > 0 && `Without a leader: ${plural(leaderless, "partition")}.`,
    under_replicated > 0 && `Under-replicated: ${plural(under_replicated, "partition")}.`,
    under_min_in_sync > 0 && `Below min.insync.replicas: ${plural(under_min_in_sync, "partition")}.`,
    ...members.flatMap((member) => troubles(member).map((trouble) => `Node ${member.node}: ${trouble}`)),
  ].filter(Boolean);
}

function cells(member, cluster) {
  const { node, vitals } = member;
  const roles = [
    node === cluster.node && "this node", node === cluster.controller && "controller",
    member.leaving && "stopping", !vitals && "does not answer",
  ];
  return [
    [node, ...roles.filter(Boolean)].join(" · "), member.kafka, member.rack, vitals?.version, count(member.leaders),
    vitals && `${bytes(vitals.disk.bytes)} of ${bytes(vitals.disk.limit)}`, vitals?.upload_lag_ms && duration(vitals.upload_lag_ms),
  ];
}

export function showCluster(cluster) {
  byId("cluster").hidden = byId("by-replicas").hidden = !cluster;
  if (!cluster) return;
  setText(byId("etcd"), cluster.etcd_error ? "etcd does not answer, so this may be stale" : "etcd answers");
  const body = byId("members").tBodies[0];
  while (body.rows.length > cluster.members.length) body.deleteRow(-1);
  cluster.members.forEach((member, i) => {
    const row = body.rows[i] ?? body.insertRow();
    row.className = troubles(member).length > 0 ? "bad" : "";
    cells(member, cluster).forEach((text, j) => {
      setText(row.cells[j] ?? row.appendChild(element("td", j < textColumns ? "" : "number")), text || "–");
    });
  });
}
