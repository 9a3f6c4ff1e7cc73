// A training example: where its branches fork, why, and which turns are learned.

async function examplesView(route, run) {
  const revised = run.iterations.filter(({ examples }) => examples > 0);
  if (!revised.length) return empty("No example yet. `agent-r revise` makes them from trees.");
  const iteration = await chooseIteration(route, revised);
  const { control, passed } = filterRows(
    route,
    iteration.rows.filter(({ examples }) => examples > 0),
    [
      ["all", "all", () => true],
      ["revised", "with revisions", ({ revisions }) => revisions > 0],
      ["repaired", "with repairs", ({ repaired }) => repaired > 0],
    ],
  );
  return taskBrowser({
    route,
    controls: [iteration.control, control],
    rows: passed,
    prefer: ({ revisions }) => revisions > 0,
    badge: ({ examples, revisions }) =>
      revisions ? tag(counted(revisions, "revision"), "good") : tag(counted(examples, "example")),
    async detail(task) {
      const found = await load(iteration.keyOf(task));
      return found?.examples.length ? examplePanel(route, task, found) : missing("example");
    },
  });
}

function examplePanel(route, task, { tree, examples }) {
  const { iteration, show, example: id } = route.options;
  const example = id
    ? examples.find((each) => each.id === id)
    : (examples.find((each) => each.repaired && show === "repaired") ?? examples[0]);
  if (!example) return missing("example");
  const choices = examples.map((each, at) => {
    const error = each.turns[each.cut - 1];
    const href = link("examples", task, { ...route.options, example: each.id });
    return h(
      "a",
      { href, "aria-current": each === example },
      `${at + 1}. ${error ? `step ${each.cut}: ${error.action}` : each.kind}`,
    );
  });
  const node = example.nodes.error ?? example.nodes.good;
  return h(
    "div.sheet.stack",
    h(
      "div.row",
      h("h1", taskName(task)),
      tag(example.kind),
      tag(`reward ${brief(example.reward)}`),
      example.verified ? tag("✓ replayed", "good") : tag("not verified", "bad"),
      example.repaired && tag("repaired"),
      node !== undefined &&
        h("a", { href: link("trees", task, { iteration, node }) }, "See it in the tree"),
      h(
        "span.muted.small.push",
        { title: "List it in revise.exclude to leave this example out." },
        `id ${example.id}`,
      ),
    ),
    examples.length > 1 && h("nav.row.choices", { "aria-label": "Examples" }, choices),
    example.kind === "revision"
      ? revisionBlocks(example, tree)
      : card(
          "The task, and the way to its goal",
          openingBlock(example.opening),
          exampleTurns(example, 0),
        ),
  );
}

const turnRoles = (example) => (turn, at) => {
  const blamed = at === example.cut - 1 && example.reasons !== "";
  return {
    kind: turn.loss ? "trained" : blamed ? "blamed" : "",
    tags: [
      blamed && tag("first wrong step", "bad"),
      turn.loss ? tag("trained", "solid") : tag("context only"),
    ],
    reflection: at >= example.cut ? example.reflection : "",
  };
};

const exampleTurns = (example, from, to) =>
  turnList(example.turns.slice(from, to), from, turnRoles(example));

function revisionBlocks(example, tree) {
  const { shared, cut, nodes, critic, reasons, reflection } = example;
  const searched = (id) => (id === undefined ? [] : turnsTo(tree.nodes, id));
  const [bad, good] = [searched(nodes.bad).slice(cut), searched(nodes.good).slice(shared)];
  const actions = (turns) => JSON.stringify(turns.map(({ action }) => action));
  const quote = (kind, title, text) => h(`div.quote.${kind}`, h("h3", title), h("p", text));
  const side = (kind, title, detail, ...parts) =>
    h(`section.card.stack.${kind}`, h("div.row", h("h2", title), hint(detail)), parts);
  const fork =
    nodes.fork === undefined
      ? "The correction"
      : shared
        ? `The branches fork after step ${shared}`
        : "The branches fork at the first step";
  return [
    card(
      shared ? "The task, and the steps that both branches share" : "The task",
      openingBlock(example.opening),
      shared > 0 && [
        foldedTurns(
          counted(shared - 1, "earlier step"),
          example.turns.slice(0, shared - 1),
          0,
          turnRoles(example),
        ),
        exampleTurns(example, shared - 1, shared),
      ],
    ),
    h("div.fork", fork),
    h(
      "div.sides",
      side(
        "bad",
        "Bad branch",
        "read, but never learned",
        exampleTurns(example, shared, cut),
        critic !== "" &&
          quote("reasons", `The critic's reasons (${critic})`, reasons || "None given."),
        foldedTurns(`Cut off: ${counted(bad.length, "later step")} of this branch`, bad, cut),
      ),
      side(
        "good",
        "Good branch",
        example.repaired
          ? "finished by the model, after the bad one"
          : "follows the bad one in the example",
        reflection !== "" && quote("reflection", "The reflection", reflection),
        exampleTurns(example, cut),
        actions(good) !== actions(example.turns.slice(cut)) &&
          foldedTurns("This branch as search found it", good, shared),
      ),
    ),
  ];
}
