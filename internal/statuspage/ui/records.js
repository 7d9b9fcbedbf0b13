// The record browser.

import { getRecords } from "./api.js";
import { byId, element, setProblem, setText } from "./dom.js";
import { count, plural, time } from "./format.js";

const pageRecords = 25;
// Text beyond previewChars is shown on request, and text beyond maxChars is not.
const previewChars = 400;
const maxChars = 200_000;
const maxHeaders = 20;

let topic, partition;
// The page covers the offsets [first, next).
let first = 0, next = 0;
let request = new AbortController();

const tag = (text) => element("span", "tag", text);

// field shows the key or the value of a record or a header. Its bdi element
// keeps right-to-left text from rearranging what is around it.
function field(holder, name) {
  const encoded = holder[`${name}_base64`];
  const text = encoded ?? holder[name];
  if (text === null) return [tag("null")];
  if (text === "") return [tag("empty")];
  const shown = element("bdi", "text", text.slice(0, previewChars));
  const nodes = encoded ? [tag("base64"), shown] : [shown];
  if (text.length > previewChars) {
    const more = element("button", "", `${count(text.length - previewChars)} more`);
    more.onclick = () => {
      shown.textContent = text.slice(0, maxChars);
      more.replaceWith(text.length > maxChars ? tag("cut short") : "");
    };
    nodes.push(more);
  }
  return nodes;
}

function row(record) {
  const headers = record.headers.slice(0, maxHeaders).map((h) => element("div", "header", ...field(h, "key"), ": ", ...field(h, "value")));
  if (record.headers.length > maxHeaders) {
    headers.push(element("div", "header", tag(plural(record.headers.length - maxHeaders, "more header"))));
  }
  return element("tr", "",
    element("td", "number", String(record.offset)),
    element("td", "", time(record.timestamp)),
    element("td", "", ...field(record, "key")),
    element("td", "", ...field(record, "value"), ...headers));
}

async function load(range) {
  request.abort();
  const { signal } = (request = new AbortController());
  const key = byId("key").value;
  // These two go back by offsets, which says nothing of where a key's records are.
  byId("older").disabled = byId("newest").disabled = key !== "";
  byId("records").tBodies[0].replaceChildren();
  setProblem(byId("browser-problem"), "");
  setText(byId("listed"), "Reading");
  try {
    const { records, from } = await getRecords(topic, partition, { ...range, limit: pageRecords, ...(key && { key }) }, signal);
    signal.throwIfAborted();
    first = from;
    next = records.length > 0 ? records.at(-1).offset + 1 : from;
    byId("records").tBodies[0].replaceChildren(...records.map(row));
    setText(byId("listed"), `${plural(records.length, "record")} from offset ${count(from)}`);
  } catch (error) {
    if (signal.aborted) return;
    setText(byId("listed"), "");
    setProblem(byId("browser-problem"), error.message);
  }
}

const newest = () => load({ from: `-${pageRecords}` });

// older first asks where the log starts now, since an offset below that is an error.
async function older() {
  const { signal } = request;
  const start = await getRecords(topic, partition, { from: "start", limit: 0 }, signal).then((r) => r.from, () => 0);
  if (!signal.aborted) load({ from: first - pageRecords > start ? first - pageRecords : "start" });
}

byId("oldest").onclick = () => load({ from: "start" });
byId("older").onclick = older;
byId("newer").onclick = () => load({ from: next });
byId("newest").onclick = newest;
byId("close").onclick = () => byId("browser").close();
byId("browser").onclose = () => byId("browser").open || request.abort();
byId("search").onsubmit = (event) => {
  event.preventDefault();
  load({ from: byId("from").value.trim() || "start" });
};

export function browse(name, number) {
  [topic, partition] = [name, number];
  setText(byId("browser-title"), `${topic}/${partition}`);
  byId("search").reset();
  byId("browser").showModal();
  newest();
}
