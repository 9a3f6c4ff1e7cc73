// The fragment says what is shown: #/VIEW/ENV/TASK?option=value

function currentRoute() {
  const [path, query] = location.hash.replace(/^#\/?/, "").split("?");
  const [view, env, task] = path.split("/").map(decodeURIComponent);
  const options = Object.fromEntries(new URLSearchParams(query));
  return { view: view || "overview", chosen: task ? { env, task: Number(task) } : null, options };
}

function link(view, chosen, options = {}) {
  const path = chosen ? [view, encodeURIComponent(chosen.env), chosen.task] : [view];
  const given = Object.entries(options).filter(([, value]) => (value ?? null) !== null);
  return `#/${path.join("/")}${given.length ? `?${new URLSearchParams(given)}` : ""}`;
}

const sameTask = (one, other) => one.env === other?.env && one.task === other?.task;
const taskName = ({ env, task }) => `${env} ${task}`;
const labelOf = (run, checkpoint) => new Map(run.labels).get(checkpoint) ?? checkpoint;
