// One task, as two checkpoints played it.

const isWon = (episode) => episode.ending === "won";
const CHANGES = [
  ["all", "all", () => true],
  ["fixed", "fixed", ({ before, after }) => isWon(after) && !isWon(before)],
  ["broken", "broken", ({ before, after }) => isWon(before) && !isWon(after)],
  ["looping", "looping", ({ before, after }) => before.looped || after.looped],
  ["better", "higher reward", ({ before, after }) => after.reward > before.reward],
  ["worse", "lower reward", ({ before, after }) => after.reward < before.reward],
];

async function episodesView(route, run) {
  const sets = await loadList("episodes");
  if (!sets.length) return empty("No episode yet. `agent-r eval` plays them.");
  const set = sets.find((each) => setName(each) === route.options.tasks) ?? sets[0];
  const playedBy = (name) => set.by.find(({ checkpoint }) => checkpoint === name);
  const before = playedBy(route.options.before) ?? playedBy(run.start) ?? set.by[0];
  const later = set.by.filter((each) => each !== before);
  const after =
    playedBy(route.options.after) ??
    later.find((each) => each === playedBy(run.incumbent)) ??
    later.at(-1) ??
    before;
  Object.assign(route.options, {
    tasks: setName(set),
    before: before.checkpoint,
    after: after.checkpoint,
  });

  const keyOf = ({ env, task }) => `episode/${set.variant}/${env}/${task}`;
  const earlier = new Map(before.episodes.map((episode) => [keyOf(episode), episode]));
  const rows = after.episodes
    .map((episode) => ({
      ...episode,
      key: keyOf(episode),
      before: earlier.get(keyOf(episode)),
      after: episode,
    }))
    .filter((row) => row.before);
  const partial = rows.some((row) =>
    [row.before, row.after].some(({ reward }) => reward > 0 && reward < 1),
  );
  const { control, passed } = filterRows(route, rows, CHANGES.slice(0, partial ? 6 : 4));
  const [, [, , fixed], [, , broken], [, , looping]] = CHANGES;
  const checkpoints = set.by.map(({ checkpoint }) => [checkpoint, labelOf(run, checkpoint)]);
  const sides =
    before === after
      ? [["", before]]
      : [
          ["Before: ", before],
          ["After: ", after],
        ];

  return taskBrowser({
    route,
    controls: [
      menu(
        route,
        "Tasks",
        "tasks",
        sets.map((each) => [setName(each), setName(each)]),
        setName(set),
      ),
      set.by.length > 1 && menu(route, "Before", "before", checkpoints, before.checkpoint),
      set.by.length > 1 && menu(route, "After", "after", checkpoints, after.checkpoint),
      control,
    ],
    rows: passed,
    prefer: fixed,
    badge(row) {
      const loop = looping(row) ? "↻ " : "";
      if (fixed(row) || broken(row))
        return fixed(row) ? tag(`${loop}▲ fixed`, "good") : tag(`${loop}▼ broken`, "bad");
      const rewards = [...new Set([row.before.reward, row.after.reward])].map(brief).join(" → ");
      return tag(loop + (isWon(row) ? "won" : partial ? rewards : "lost"));
    },
    async detail(task) {
      const found = (await load(keyOf(task))) ?? [];
      const played = sides.map(
        ([, { checkpoint }]) => found.find((each) => each.checkpoint === checkpoint)?.episode,
      );
      if (!played.every(Boolean)) return missing("episode");
      const same = (a, b) =>
        a?.action === b?.action && a?.outcome.observation === b?.outcome.observation;
      const parting = played[0].turns.findIndex((turn, at) => !same(turn, played.at(-1).turns[at]));
      const oneTask = played[0].opening.observation === played.at(-1).opening.observation;
      const columns = sides.map(([when, side], at) => {
        const looped = side.episodes.find((each) => sameTask(each, task))?.looped;
        const title = when + labelOf(run, side.checkpoint);
        return episodeCard(title, played[at], { looped, parting, opening: !oneTask });
      });
      return h(
        "div.sheet.stack",
        h(
          "div.row",
          h("h1", taskName(task)),
          sides.length === 1 && hint("One checkpoint, so there is nothing to set beside it."),
        ),
        oneTask && card("The task", openingBlock(played[0].opening)),
        h("div.sides", columns),
      );
    },
  });
}

function episodeCard(title, episode, { looped, parting, opening }) {
  const kind = isWon(episode) ? "good" : "bad";
  const describe = (turn, at) => ({
    tags: [
      at < episode.supplied && tag("supplied"),
      episode.reflections.includes(at) && tag("reflects", "good"),
      at === parting && tag("first difference"),
    ],
  });
  // A step that comes again word for word is folded away.
  const texts = episode.turns.map((turn) => JSON.stringify(turn));
  const starts = [...texts.keys()].filter((at) => texts[at] !== texts[at - 1] || at === parting);
  const turns = starts.map((at, index) => {
    const repeats = episode.turns.slice(at + 1, starts[index + 1]);
    return [
      turnList([episode.turns[at]], at, describe),
      foldedTurns(
        `↻ The same step, ${counted(repeats.length, "more time")}`,
        repeats,
        at + 1,
        describe,
      ),
    ];
  });
  return h(
    `section.card.stack.${kind}`,
    h(
      "div.row",
      h("h2", title),
      tag(isWon(episode) ? "★ won" : words(episode.ending), kind),
      looped && tag("↻ loops", "bad"),
      hint(
        `${counted(episode.turns.length, "step")}, reward ${brief(episode.turns.at(-1)?.outcome.reward ?? 0)}`,
      ),
    ),
    opening && openingBlock(episode.opening),
    h("div.turns", turns),
  );
}
