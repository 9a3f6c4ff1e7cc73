"""A run with something of everything to look at, made without training."""

import shutil

from agent_r import Environment, Outcome, Run
from agent_r.evaluate.scores import compare
from agent_r.runs.files import write_record
from agent_r.runs.folder import RunFolder
from agent_r.runs.records import BASE, Iteration, Lineage
from agent_r.runs.task_sets import record_tasks
from agent_r.stages.evaluation import stored_episodes
from agent_r.stages.promotion import decide
from agent_r.train.report import TrainingReport
from support.players import TEXTCRAFT, Scripted, craft_clumsily

MARKUP = "</script><img src=x onerror='window.ran=1'><script>window.ran=1</script>\x1b[2J"
ODD_NAME = "=lad der#?%<b>|é"
CHECKPOINT = "iteration-1-0a1b2c3d"


class Climb:
    observation = f"Climb three rungs. {MARKUP}"
    rungs = 0

    def step(self, action):
        if action == "jump":
            return Outcome("You fall.", done=True, fatal=True)
        if action != "climb":
            return Outcome(f"No. {MARKUP}", self.rungs / 3, refused=True)
        self.rungs += 1
        return Outcome(f"Rung {self.rungs}.", self.rungs / 3, done=self.rungs == 3)


class Ladder(Environment):
    """Partial rewards, a fatal step, and texts that are hard on a page."""

    name = "ladder"
    instructions = MARKUP

    def tasks(self, split=None):
        splits = {"train": range(20), "validation": range(20, 30), "test": range(30, 50)}
        return splits.get(split, range(50))

    def start(self, task):
        return Climb()


def player(mistakes):
    """Once it has looked at its inventory, it never does anything else."""

    def act(messages, rng):
        if not messages[1].content.startswith("Climb"):
            if messages[-2].content.endswith("Action: inventory"):
                return "Thought: Once more.\nAction: inventory"
            return craft_clumsily(messages, rng, mistakes)
        action = rng.choice(["jump", MARKUP, MARKUP]) if rng.random() < mistakes else "climb"
        return f"Thought: {MARKUP}\nAction: {action}"

    return Scripted(act, judge=lambda messages, rng: f"Unwise. {MARKUP}\nJudgement: Bad")


def open_run(path, mistakes=0.5, **settings):
    shared = {"tasks": "train:4", "eval.tasks": "test:12", "eval.max_steps": 12}
    shared |= {"revise.check_critic": False, "search.wins": 2}
    return Run(path, shared | settings, envs=[TEXTCRAFT, Ladder()], model=player(mistakes))


def rename_oddly(path):
    """As someone else's folder might be: our own commands refuse such a name."""
    for file in path.rglob("*.json*"):
        file.write_bytes(file.read_bytes().replace(b'"ladder"', f'"{ODD_NAME}"'.encode()))
    for place in list(path.rglob("ladder")):
        place.rename(place.with_name(ODD_NAME))


def make_run(path):
    """One promoted iteration. Its checkpoint is pruned, and a better player stands in for it."""
    run, better = open_run(path), open_run(path.with_name("better"), mistakes=0.25, seed=1)
    folder = RunFolder(run.path)
    collection, revision = run.collect(), run.revise()
    for each, mistakes, seed in ((run, 0.5, 0), (better, 0.25, 1)):
        open_run(each.path, mistakes, seed=seed, **{"eval.tasks": "validation:6"}).evaluate()
        RunFolder(each.path).task_sets.unlink()
    validation = list(stored_episodes(folder.episodes(BASE)))
    record_tasks(folder.task_sets, "promotion", "validation", validation)
    sides = [stored_episodes(RunFolder(each.path).episodes(BASE)) for each in (run, better)]
    gate = compare(*(list(side.values()) for side in sides), len(validation))
    scores = run.evaluate(), better.evaluate()

    shutil.copytree(better.path / "episodes" / BASE, folder.episodes(CHECKPOINT).parent)
    training = TrainingReport(revision.examples, 0, 4321, [1 / (1 + n / 99) for n in range(700)])
    lineage = Lineage(CHECKPOINT, "scripted", "", 1, revision.kept, "", [], {}, training)
    write_record(folder.checkpoint(CHECKPOINT) / "lineage.json", lineage)
    promoted, reason = decide(gate, -100)
    decision = Iteration(1, BASE, collection, revision, CHECKPOINT, gate, promoted, reason)
    folder.iteration(1).record(decision)
    return run, decision, scores
