// The front page.

async function overviewView(route, run) {
  const facts = [run.model, run.envs.join(", "), `preset ${run.preset}`, `seed ${run.seed}`];
  const sections = [
    headline(run),
    scoresCard(run),
    promotionsCard(run),
    run.iterations.filter(({ number }) => number > 0).map(funnelCard),
    lossCard(run),
    costCards(run),
  ]
    .flat()
    .filter(Boolean);
  return h(
    "div.sheet.stack",
    h("div", h("h1", run.name), h("p.muted", facts.filter(Boolean).join(" · "))),
    notices(await load("notes"), run),
    sections.length ? sections : empty("This folder holds no finished work yet."),
  );
}

function notices(notes, run) {
  const leftOut = notes.left_out.map(
    ([kind, count, total]) => `${whole(count)} of ${whole(total)} ${kind}`,
  );
  const mixed =
    run.sets.some(({ name }) => name === "all played") &&
    run.iterations.some((each) => each.decision);
  return [
    leftOut.length > 0 &&
      `To keep to its size limit, this report leaves out ${leftOut.join(", ")}. ` +
        "The figures below count everything, and `agent-r view` shows everything.",
    mixed &&
      "This folder has no task-sets.json, so its test and validation tasks are shown together.",
    ...notes.unread.map(([path, why]) => `Not shown: ${path} ${why}.`),
    notes.more_unread > 0 && `Not shown: ${counted(notes.more_unread, "more file")}.`,
  ].map((text) => text && h("p.notice", text));
}

const setName = (set) =>
  set.purpose === "promotion" && set.name !== "validation" ? `validation (${set.name})` : set.name;
const ofTasks = ({ figures, tasks }) =>
  (figures.episodes < tasks ? `${whole(figures.episodes)} of ` : "") + whole(tasks);
const total = (counts) => sum(counts.map(([, count]) => count));

function headline(run) {
  const stat = (title, figure, ...details) =>
    h(
      "div.card.stat",
      hint(title),
      h("b", figure),
      details.map((line) => hint(line)),
    );
  const set = run.sets.find(({ purpose }) => purpose !== "promotion");
  const stats = [...new Set([run.start, run.incumbent])].map((name, at, names) => {
    const found = set?.scores.find(({ checkpoint }) => checkpoint === name);
    const title = `${names.length === 1 ? "Score" : at ? "Score now" : "Start score"} (${set?.name})`;
    if (!found) return null;
    const { score, interval } = found.figures;
    return stat(
      title,
      decimal(score),
      `95%: ${span(interval)}`,
      `${labelOf(run, name)}, ${ofTasks(found)} tasks`,
    );
  });
  if (set?.gain?.tasks) {
    const { difference, interval, tasks } = set.gain;
    const unsure = interval[0] <= 0 && interval[1] >= 0 ? ", could be chance" : "";
    stats.push(
      stat(
        "Paired change",
        signed(difference),
        `95%: ${span(interval, signed)}`,
        counted(tasks, "task") + unsure,
      ),
    );
  }
  const over = (name) =>
    sum(run.iterations.filter(({ number }) => number > 0).map((each) => each[name]));
  if (over("trees") + over("growing")) {
    const growing = over("growing") ? `, ${whole(over("growing"))} unfinished` : "";
    stats.push(stat("Trees", whole(over("trees")), `${whole(over("won"))} with a win${growing}`));
  }
  if (over("examples")) {
    stats.push(
      stat(
        "Examples",
        whole(over("examples")),
        over("given")
          ? `${whole(over("given"))} imported`
          : `${counted(over("pairs"), "pair")} tried`,
      ),
    );
  }
  return stats.some(Boolean) && h("div.stats", stats);
}

function scoresCard(run) {
  const all = run.sets.flatMap((set) => set.scores.map((score) => ({ ...score, set })));
  if (!all.length) return null;
  const envs = [...new Set(all.map(({ env }) => env))];
  const checkpoints = run.labels
    .map(([name]) => name)
    .filter((name) => all.some((each) => each.checkpoint === name));
  const rejected = run.iterations.map(
    ({ decision }) => decision?.promoted === false && decision.checkpoint,
  );
  const label = (name) => labelOf(run, name) + (rejected.includes(name) ? " (rejected)" : "");
  const charts = envs.map((env) => {
    const series = run.sets.map((set) => ({
      name: setName(set),
      points: set.scores
        .filter((each) => each.env === env)
        .map((each) => ({ at: checkpoints.indexOf(each.checkpoint), ...each.figures })),
    }));
    return scoreChart(
      env ?? "All environments",
      checkpoints.map((name) => labelOf(run, name)),
      series.filter(({ points }) => points.length),
    );
  });
  const rows = envs
    .flatMap((env) => all.filter((each) => each.env === env))
    .map(({ set, env, checkpoint, figures, tasks }) => [
      envs.length > 1 ? `${env ?? "all"}: ${setName(set)}` : setName(set),
      label(checkpoint),
      ofTasks({ figures, tasks }),
      [h("b", decimal(figures.score)), " ", h("span.muted.small", span(figures.interval))],
      percent(figures.success),
      percent(figures.loop_rate),
      percent(figures.recovery_rate),
      decimal(figures.steps),
    ]);
  const figures = h(
    "div.stack",
    table(["Tasks", "Checkpoint", "Played", "Score", "Won", "Loops", "Recovers", "Steps"], rows),
    hint(
      "Score is the mean reward × 100, with its 95% interval. Loops: episodes that repeat a short cycle to no effect. Recovers: wins among episodes with a refused step.",
    ),
  );
  return card(
    "Score by iteration",
    charts.length > 1 ? [h("div.charts", charts), figures] : h("div.beside", charts, figures),
  );
}

function promotionsCard(run) {
  const rows = run.iterations
    .filter(({ decision }) => decision)
    .map(({ number, decision }) => {
      const { searched_with: searcher, validation, promoted, reason } = decision;
      return [
        number,
        labelOf(run, searcher),
        validation ? `${decimal(validation.before)} → ${decimal(validation.after)}` : "–",
        validation ? span(validation.interval, signed) : "–",
        promoted ? tag("✓ promoted", "good") : tag("✕ rejected", "bad"),
        reason,
      ];
    });
  return (
    rows.length > 0 &&
    card(
      "Promotions",
      table(
        ["Iteration", "Incumbent", "Validation", "95% interval of the change", "Verdict", "Why"],
        rows,
      ),
    )
  );
}

function funnelCard(iteration) {
  const { number, tasks, trees, growing, won, kept, repaired, dropped, given } = iteration;
  const keptOf = (kind) => new Map(kept).get(kind) ?? 0;
  const causes = (title, counts) =>
    counts.length > 0 &&
    `${title}: ${counts.map(([cause, count]) => `${whole(count)} ${words(cause)}`).join(", ")}. `;
  const critic = iteration.decision?.critic;
  const search = h(
    "div.stack",
    bars([
      { label: "Tasks", value: tasks },
      {
        label: h("a", { href: link("trees", null, { iteration: number }) }, "Trees"),
        value: trees,
      },
      { label: "Trees with a win", value: won, kind: "good" },
    ]),
    hint(
      `${counted(iteration.nodes, "node")}. `,
      growing > 0 && `Unfinished: ${counted(growing, "tree")}. `,
      given > 0 && `${counted(given, "example")} imported.`,
    ),
  );
  const revision = h(
    "div.stack",
    bars([
      { label: "Pairs of paths", value: iteration.pairs },
      {
        label: h("a", { href: link("examples", null, { iteration: number }) }, "Revisions kept"),
        value: keptOf("revision"),
        kind: "good",
      },
      { label: "Repaired", value: total(repaired), kind: "good" },
      { label: "Dropped", value: total(dropped), kind: "bad" },
    ]),
    hint(
      causes("Repaired", repaired),
      causes("Dropped, among pairs and good paths", dropped),
      `Also ${counted(keptOf("good"), "good example")} and ${counted(iteration.preferences, "preference")}. `,
      critic &&
        `Critic: ${critic.name}${critic.agreement === null ? "" : `, agreeing with the trees at ${percent(critic.agreement)}`}. `,
      iteration.revised < trees &&
        `Not yet revised: ${counted(trees - iteration.revised, "tree")}.`,
    ),
  );
  return card(
    `Iteration ${number}: from tasks to examples`,
    h("div.columns", search, iteration.revised ? revision : hint("Not revised yet.")),
  );
}

function lossCard(run) {
  const charts = run.training
    .filter(({ losses }) => losses.length)
    .map((each) => {
      const name = labelOf(run, each.checkpoint);
      const rows = `${counted(total(each.data), "row")} (${each.data.map(([kind, count]) => `${whole(count)} ${kind}`).join(", ")})`;
      const skipped = each.too_long ? `, ${whole(each.too_long)} too long` : "";
      return h(
        "div",
        h("div.row.legend", h("b", name), rows + skipped),
        lossChart(`Loss: ${name}`, each.losses),
      );
    });
  return charts.length > 0 && card("Training loss", h("div.charts", charts));
}

function costCards(run) {
  const tokens = [
    ...run.tokens.map(([stage, usage]) => [
      stage,
      whole(usage.requests),
      whole(usage.prompt_tokens),
      whole(usage.completion_tokens),
      "–",
    ]),
    ...run.training.map((each) => [
      `Training: ${labelOf(run, each.checkpoint)}`,
      "–",
      "–",
      "–",
      whole(each.target_tokens),
    ]),
  ];
  const times = run.seconds.map(([label, value]) => ({ label, value, text: clock(value) }));
  const cards = [
    tokens.length > 0 &&
      card(
        "Tokens by stage",
        table(["Stage", "Requests", "Prompt", "Generated", "Trained"], tokens),
      ),
    times.length > 0 &&
      card(
        "Time by stage",
        bars(times),
        hint(`${clock(total(run.seconds))} in all, over every command on this folder.`),
      ),
  ];
  return cards.some(Boolean) && h("div.columns", cards);
}
