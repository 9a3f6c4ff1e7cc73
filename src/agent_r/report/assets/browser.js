// The frame that three views share: filters and a list of tasks, beside the chosen one.

const LIST_PAGE = 150;
let sought = "";

/** A labelled menu of [value, text] that sets one option of the route. */
function menu(route, label, option, choices, value) {
  const change = ({ target }) => {
    location.hash = link(route.view, null, {
      ...route.options,
      node: null,
      example: null,
      [option]: target.value,
    });
  };
  const options = choices.map(([each, text]) =>
    h("option", { value: each, selected: each === value }, text),
  );
  return h("label", label, h("select", { change, name: option }, options));
}

/** `filters` are [name, text, test]. Gives their menu, and the rows that pass the chosen one. */
function filterRows(route, rows, filters) {
  const [name, , test] = filters.find(([each]) => each === route.options.show) ?? filters[0];
  const choices = filters.map(([each, text, passes]) => [
    each,
    `${text} (${whole(rows.filter(passes).length)})`,
  ]);
  return { control: menu(route, "Show", "show", choices, name), passed: rows.filter(test) };
}

/** `rows` have `env`, `task` and the `key` of their document. `detail(task)` may be async. */
async function taskBrowser({ route, controls, rows, badge, detail, prefer = () => true }) {
  const here = rows.filter((row) => available(row.key));
  const chosen = route.chosen ?? here.find(prefer) ?? here[0];
  const options = { ...route.options, node: null, example: null };
  const list = h("nav.list", { "aria-label": "Tasks" });

  function fill(from, to) {
    const found = here.filter((row) => taskName(row).includes(sought));
    const at = Math.max(
      0,
      found.findIndex((row) => sameTask(row, chosen)),
    );
    from ??= Math.max(0, at - LIST_PAGE);
    to ??= at + LIST_PAGE;
    const items = found.slice(from, to).map((row) => {
      const attributes = {
        href: link(route.view, row, options),
        "aria-current": sameTask(row, chosen),
      };
      return h("a", attributes, h("span", taskName(row)), badge(row));
    });
    list.replaceChildren();
    build(
      list,
      [],
      [
        from > 0 &&
          h("button", { click: () => fill(Math.max(0, from - LIST_PAGE), to) }, "Earlier"),
        items,
        to < found.length && h("button", { click: () => fill(from, to + LIST_PAGE) }, "More"),
      ],
    );
  }

  function input({ target }) {
    sought = target.value.trim();
    fill();
  }

  fill();
  const filters = h(
    "div.filters",
    controls,
    h(
      "label",
      "Find",
      h("input", { type: "search", name: "find", value: sought, placeholder: "task", input }),
    ),
    here.length < rows.length &&
      hint(
        `${whole(here.length)} of these ${whole(rows.length)} fit in this report. \`agent-r view\` shows all.`,
      ),
  );
  const shown = chosen ? await detail(chosen) : empty("No task to show under this filter.");
  return h("div.browser", h("aside", filters, list), h("section", shown));
}

/** Moves along the list. */
function stepTask(forwards) {
  const current = document.querySelector(".list a[aria-current]");
  const next = forwards ? current?.nextElementSibling : current?.previousElementSibling;
  if (next?.hash) location.hash = next.hash;
}

/** The iteration that the route names, or else the latest of `iterations`, with its tasks. */
async function chooseIteration(route, iterations) {
  const named = iterations.find(({ number }) => String(number) === route.options.iteration);
  const { number } = named ?? iterations.at(-1);
  const choices = iterations.map((each) => [each.number, each.number || "warm start"]);
  const keyOf = ({ env, task }) => `task/${number}/${env}/${task}`;
  const rows = (await loadList(`tasks/${number}`)).map((row) => ({ ...row, key: keyOf(row) }));
  route.options.iteration = number;
  return { number, rows, keyOf, control: menu(route, "Iteration", "iteration", choices, number) };
}
