// Requests to the HTTP API. All are GETs.

const timeoutMs = 30_000;
// maxReadChars ends a read of large records early, after at least one.
const maxReadChars = 8 << 20;

async function get(path, signal = new AbortController().signal) {
  // The base keeps a proxy's prefix and drops any password in the address, which fetch refuses.
  const url = new URL(path, location.origin + location.pathname);
  const response = await fetch(url, { signal: AbortSignal.any([signal, AbortSignal.timeout(timeoutMs)]) });
  if (!response.ok) {
    const failure = await response.json().catch(() => ({}));
    throw new Error(failure.error ?? `the server answered ${response.status}`);
  }
  return response;
}

export const getStatus = async () => (await get("v1/status")).json();

// getRecords returns the records, and the offset at which the read began.
export async function getRecords(topic, partition, query, signal) {
  const path = `v1/topics/${encodeURIComponent(topic)}/partitions/${partition}/records`;
  const response = await get(`${path}?${new URLSearchParams(query)}`, signal);
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  const records = [];
  for (let pending = "", chars = 0; chars < maxReadChars || records.length === 0; ) {
    const { done, value } = await reader.read();
    if (done) break;
    chars += value.length;
    const lines = value.split("\n");
    lines[0] = pending + lines[0];
    pending = lines.pop();
    for (const line of lines) {
      const record = JSON.parse(line);
      if (record.error) throw new Error(record.error);
      records.push(record);
    }
  }
  await reader.cancel();
  return { records, from: Number(response.headers.get("Tierlog-From")) };
}
