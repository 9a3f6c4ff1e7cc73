// Conversations: the opening, and each reply with what came of it.

/** A long task shows only its two ends at first, since its goal is at one of them. */
function openingBlock(opening) {
  const lines = opening.observation.split("\n");
  const task = h("div.text.opening", opening.observation);
  if (lines.length > 6) {
    const click = () => task.replaceChildren(opening.observation);
    const more = h("button.more", { click }, `… ${lines.length - 4} more lines`);
    task.replaceChildren(
      lines.slice(0, 2).join("\n"),
      more,
      lines.slice(-2).join("\n").trimStart(),
    );
  }
  const instructions = h("div.text.opening", opening.instructions);
  return h("div.turns", h("details", h("summary", "Instructions"), instructions), task);
}

/** The reply, with its reflection marked and its action in bold. */
function replyText(turn, reflection) {
  const { action, written } = turn;
  const executed = turn.outcome.executed ?? action;
  const aside = (label, text) => ["\n", h("span.muted", label), text];
  const at = action ? turn.reply.lastIndexOf(action) : -1;
  const thought = at < 0 ? turn.reply : turn.reply.slice(0, at);
  const from = reflection ? thought.indexOf(reflection) : -1;
  return h(
    "div.text",
    from < 0
      ? thought
      : [thought.slice(0, from), h("mark", reflection), thought.slice(from + reflection.length)],
    at >= 0 && [h("b", action), turn.reply.slice(at + action.length)],
    (at < 0 || executed !== action) && aside("Carried out: ", h("b", executed)),
    written && aside("The agent wrote: ", written),
  );
}

function turnBlock(turn, step, { tags = [], kind = "", reflection = "" } = {}) {
  const { observation, refused, fatal, done, reward } = turn.outcome;
  const won = done && reward >= 1;
  const outcome = [
    refused && tag("✕ refused", "bad"),
    fatal && tag("◆ fatal", "bad"),
    won ? tag("★ won", "good") : (done || reward > 0) && tag(`reward ${brief(reward)}`),
  ];
  return h(
    `div.turn.${kind}.${won ? "won" : refused || fatal ? "failed" : ""}`,
    h("div.row", `Step ${step}`, outcome, h("span.row.push", tags)),
    replyText(turn, reflection),
    h("div.text.observation", observation),
  );
}

/** `first` is the number of steps before these. `describe(turn, index)` gives a turn's options. */
function turnList(turns, first = 0, describe = () => ({})) {
  return h(
    "div.turns",
    turns.map((turn, at) => turnBlock(turn, first + at + 1, describe(turn, first + at))),
  );
}

function foldedTurns(title, turns, first, describe) {
  return turns.length > 0 && h("details", h("summary", title), turnList(turns, first, describe));
}

/** The ids from the root's child down to `id`. */
function pathTo(nodes, id) {
  const path = [];
  for (let at = id; at; at = nodes[at].parent) path.push(at);
  return path.reverse();
}

const turnsTo = (nodes, id) => pathTo(nodes, id).map((at) => nodes[at].turn);
