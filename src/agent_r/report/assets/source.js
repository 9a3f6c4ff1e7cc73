// Where documents come from: inside this file, or from the server that sent it.

const packed = new Map(
  [...document.querySelectorAll("script[data-key]")].map((each) => [each.dataset.key, each]),
);
const served = packed.size === 0;
const available = (key) => served || packed.has(key);
const unpacked = new Map();

/** Null if there is no such document. */
async function load(key) {
  if (served) return request(key);
  if (!packed.has(key)) return null;
  if (!unpacked.has(key)) unpacked.set(key, unpack(packed.get(key).textContent));
  return unpacked.get(key);
}

function unpack(base64) {
  const bytes = Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
  return new Response(
    new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip")),
  ).json();
}

async function request(key) {
  const response = await fetch(`data?key=${encodeURIComponent(key)}`).catch(() => {
    throw new Error("The viewer has stopped. Start `agent-r view` again.");
  });
  if (response.status === 404) return null;
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

// Lists cover the whole run, so they are kept while the reader steps through one view.
const lists = new Map();

async function loadList(key) {
  if (!lists.has(key)) lists.set(key, await load(key));
  return lists.get(key);
}

/** Whether any kept list has changed on the server. */
async function refreshLists() {
  let changed = false;
  for (const [key, before] of [...lists]) {
    const now = await load(key);
    changed ||= JSON.stringify(now) !== JSON.stringify(before);
    lists.set(key, now);
  }
  return changed;
}

function missing(what) {
  const cure = "This report may have had no room for it: `agent-r view` shows the whole run.";
  return empty(`There is no such ${what} here. ${served ? "" : cure}`);
}
