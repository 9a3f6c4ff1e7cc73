// A search tree, and the conversation that leads to one of its nodes.

async function treesView(route, run) {
  const searched = run.iterations.filter(({ trees, growing }) => trees + growing > 0);
  if (!searched.length) return empty("No tree yet. `agent-r collect` grows them.");
  const iteration = await chooseIteration(route, searched);
  const { control, passed } = filterRows(
    route,
    iteration.rows.filter(({ tree }) => tree),
    [
      ["all", "all", () => true],
      ["won", "with a win", ({ won }) => won],
      ["lost", "with no win", ({ won }) => won === false],
      ["revised", "with revisions", ({ revisions }) => revisions > 0],
    ],
  );
  return taskBrowser({
    route,
    controls: [iteration.control, control],
    rows: passed,
    prefer: ({ revisions }) => revisions > 0,
    badge: ({ nodes, won }) =>
      nodes === null
        ? tag("unfinished")
        : tag(`${won ? "★ " : ""}${counted(nodes, "node")}`, won ? "good" : ""),
    async detail(task) {
      const found = await load(iteration.keyOf(task));
      return found?.tree ? treePanel(route, task, found) : missing("tree");
    },
  });
}

function treePanel(route, task, { tree, examples }) {
  const { nodes } = tree;
  const conversation = h("div.conversation.stack", { "aria-live": "polite" });
  const exampleLink = (example, text) =>
    h(
      "a",
      { href: link("examples", task, { iteration: route.options.iteration, example: example.id }) },
      text,
    );

  function describe(id) {
    const { value, paths, ending } = nodes[id];
    const blamed = examples.find((example) => example.nodes.error === id);
    conversation.replaceChildren();
    build(
      conversation,
      [],
      [
        h(
          "div.row",
          h("h2", id ? `Node ${id}` : "The task"),
          tag(paths ? `value ${brief(value)} over ${counted(paths, "path")}` : "no finished path"),
          ending && tag(words(ending)),
        ),
        openingBlock(tree.opening),
        turnList(turnsTo(nodes, id)),
        blamed && exampleLink(blamed, "See this step corrected"),
      ],
    );
    conversation.scrollTop = conversation.scrollHeight;
  }

  const named = Number(route.options.node);
  const first = nodes[named]
    ? named
    : Math.max(
        0,
        nodes.findIndex(({ won }) => won),
      );
  const canvas = new TreeCanvas(nodes, first, (id) => {
    history.replaceState(null, "", link("trees", task, { ...route.options, node: id }));
    describe(id);
  });
  describe(first);
  const button = (text, label, click) =>
    h("button", { click, title: label, "aria-label": label }, text);
  const key = (sign, kind, text) => h("span", h(`span.series-${kind}`, sign), ` ${text}`);
  return h(
    "div.tree",
    h(
      "div.row",
      h("h1", taskName(task)),
      h(
        "span.muted",
        `${counted(nodes.length, "node")}, ${counted(nodes.filter(({ won }) => won).length, "win")}`,
      ),
      examples.length > 0 && exampleLink(examples[0], counted(examples.length, "example")),
      h(
        "span.row.push",
        button("−", "Zoom out", () => canvas.zoom(1 / 1.4)),
        button("+", "Zoom in", () => canvas.zoom(1.4)),
        button("Fit", "Fit", () => canvas.fit()),
      ),
    ),
    canvas.element,
    h(
      "div.row.legend",
      h("span", "value 0", h("span.ramp"), "1"),
      key("○", 2, "unfinished"),
      key("★", 0, "won"),
      key("✕", 1, "refused"),
      key("◆", 1, "fatal"),
      h("span.push", "Drag, scroll or use the arrow keys"),
    ),
    conversation,
  );
}
