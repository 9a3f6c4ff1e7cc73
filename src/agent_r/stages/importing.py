"""Import: the reference's files, replayed in our environment."""

import re
from collections import Counter, deque
from contextlib import AsyncExitStack
from dataclasses import replace
from pathlib import Path

from agent_r.core import reflection
from agent_r.core.errors import AgentRError
from agent_r.core.examples import Example
from agent_r.core.protocols import Recognising, Usage
from agent_r.core.seeds import seeded
from agent_r.core.simulator import Simulator
from agent_r.core.tasks import Task
from agent_r.core.tree import Event, Expanded, Planted, RolledOut, Tree
from agent_r.core.turns import Ending, Outcome, Turn, ending_of
from agent_r.evaluate.episodes import PlayedEpisode
from agent_r.revise.pairs import ROUNDING
from agent_r.revise.reviser import Revised, Tally
from agent_r.revise.splice import Splicer
from agent_r.runs.files import append_lines
from agent_r.runs.records import Imported
from agent_r.runs.reference import ReferenceItem, ReferenceNode, read_reference
from agent_r.stages.evaluation import stored_episodes
from agent_r.stages.workspace import Workspace

SOURCE = "imported"
_ITEMS_HELD = 20_000


class _Skipped(Exception):
    pass


async def import_reference(workspace: Workspace, path: Path) -> Imported:
    if len(workspace.envs) != 1:
        raise AgentRError("Import one environment at a time: pass one --env.")
    files = sorted(filter(Path.is_file, path.rglob("[!.]*"))) if path.is_dir() else [path]
    importer = _Importer(workspace)
    workspace.progress.begin("Import", len(files) or 1)
    for file in files:
        try:
            if path.is_dir() and file.suffix not in (".json", ".jsonl"):
                raise AgentRError("not a JSON file")
            for item in read_reference(file):
                await importer.add(item)
        except AgentRError as error:
            if not path.is_dir():
                raise
            importer.result.skipped[str(file)] = str(error).removeprefix(f"{file}, ")
        finally:
            importer.store_rows()
            await importer.close_task()
        workspace.progress.advance(1)
    if not importer.seen:
        raise AgentRError(f"{path} holds no tree, row or result of the reference.")
    return replace(importer.result, dropped=dict(importer.dropped))


class _Importer:
    def __init__(self, workspace: Workspace) -> None:
        self.result, self.dropped, self.seen = Imported(), Counter[str](), 0
        self._workspace, self._iteration = workspace, workspace.folder.open_iteration()
        (self._env,) = workspace.envs.values()
        self._known, self._tests = set(self._env.tasks()), set(self._env.tasks("test"))
        self._rows: dict[Task, tuple[Revised, set[str]]] = {}
        self._open, self._simulators = AsyncExitStack(), dict[Task, Simulator]()

    async def add(self, item: ReferenceItem) -> None:
        self.seen += 1
        if self.seen % _ITEMS_HELD == 0:
            self.store_rows()
        env = self._env
        number = env.recognise(item.task_text) if isinstance(env, Recognising) else item.number
        try:
            if number is None or number not in self._known:
                raise _Skipped(f"its task is not one of {env.name}'s")
            task = Task(env.name, number)
            if number in self._tests and item.model is None:
                raise _Skipped(f"it is {task}, a test task, which is never trained on")
            simulator = await self._simulator(task)
            if item.root:
                await self._add_tree(task, simulator, item.root)
            elif item.model is not None:
                await self._add_episode(task, simulator, item)
            else:
                await self._add_row(task, simulator, item)
        except _Skipped as reason:
            self.result.skipped[item.place] = str(reason)

    def store_rows(self) -> None:
        for task, (revised, _) in self._rows.items():
            self._iteration.store(task, revised, SOURCE)
        self._rows.clear()

    async def close_task(self) -> None:
        self._simulators.clear()
        await self._open.aclose()

    async def _simulator(self, task: Task) -> Simulator:
        """Kept while the task stays the same, since its rows share most of their steps."""
        if task not in self._simulators:
            await self.close_task()
            opened = self._workspace.simulate(task)
            self._simulators[task] = await self._open.enter_async_context(opened)
        return self._simulators[task]

    async def _add_tree(self, task: Task, simulator: Simulator, root: ReferenceNode) -> None:
        """What was said after an observation that our environment does not give is cut off."""
        if self._iteration.tree(task):
            raise _Skipped(f"{task} already has a tree here")
        planted = Planted(*task, simulator.opening, SOURCE)
        tree, waiting = Tree(planted), deque([(0, root)])
        events: list[Event] = [planted]
        while waiting:
            at, source = waiting.popleft()
            turns = tree.nodes[at].turns
            if turns and not self._env.same(turns[-1].outcome.observation, source.obs):
                self.dropped["branch_observation_changed"] += 1
            elif source.children and not (turns and turns[-1].outcome.done):
                moves = [self._env.read(child.llm_response) for child in source.children]
                waiting += enumerate(source.children, len(tree.nodes))
                steps = simulator.steps
                played = [await simulator.play(turns, move) for move in moves]
                events.append(Expanded(at, played, Usage(), simulator.steps - steps))
                tree.apply(events[-1])
            elif turns and source.is_terminal:
                events.append(RolledOut(at, ending_of(turns, 0) or Ending.STEP_LIMIT))
        self._iteration.add_events(task, [*events, tree.totals()], anew=True)
        self.result.trees += 1

    async def _add_episode(self, task: Task, simulator: Simulator, item: ReferenceItem) -> None:
        name = re.sub(r"[^\w.-]+", "-", f"{SOURCE}-{item.model}")[-100:]
        path = self._workspace.folder.episodes(name)
        if task in stored_episodes(path):
            raise _Skipped(f"{task} already has this model's episode here")
        if len(item.turns) < item.steps:
            raise _Skipped("turns that did not fit the context are missing from it")
        recorded = [turn for turn in self._recorded(item) if not _is_reflection_turn(turn)]
        turns = await simulator.replay([self._env.read(turn.reply) for turn in recorded])
        now, before = ([turn.outcome.observation for turn in each] for each in (turns, recorded))
        if len(now) != len(before) or not all(map(self._env.same, now, before, strict=True)):
            raise _Skipped("its replay gives other observations")
        ending = ending_of(turns, 0) or Ending.STEP_LIMIT
        append_lines(path, [PlayedEpisode(*task, simulator.opening, turns, ending, Usage())])
        self.result.episodes += 1

    async def _add_row(self, task: Task, simulator: Simulator, item: ReferenceItem) -> None:
        """The made-up `wait` turn marks the splice, and gives way to our own reflection."""
        settings = self._workspace.settings
        recorded = self._recorded(item)
        rng = seeded(settings.seed, *task, [turn.action for turn in recorded])
        threshold = settings.revise.alpha_at(self._iteration.number) - ROUNDING
        revise = settings.revise.model_copy(update={"replay": True, "repair_requests": 0})
        splicer = Splicer(simulator, revise, threshold, _no_actor)
        cut = max((at for at, turn in enumerate(recorded) if not turn.loss), default=-1) + 1
        bad, ending = (
            [turn for turn in part if not _is_reflection_turn(turn)]
            for part in (recorded[:cut], recorded[cut:])
        )
        draft = Example(
            *task,
            "good",
            simulator.opening,
            [],
            0,
            iteration=self._iteration.number,
            checkpoint=SOURCE,
        )
        if bad:
            error = (await simulator.replay([self._env.read(turn.reply) for turn in bad]))[-1]
            words = (
                reflection.reflect_on(error, "")
                if error.outcome.refused
                else reflection.PATH_REFLECTION
            )
            spliced = await splicer.revision(bad, ending, words, rng)
            draft = replace(draft, kind="revision", verified=revise.reflection != "stock")
        else:
            spliced = await splicer.good(ending, 0)

        if task not in self._rows:
            examples = list(self._iteration.examples_of(task, SOURCE))
            self._rows[task] = (Revised(Tally(), examples), {example.key for example in examples})
        revised, taken = self._rows[task]
        before, revised.tally = len(revised.examples), Tally()
        revised.admit(spliced, draft, taken)
        self.dropped += revised.tally.dropped
        self.result.examples += len(revised.examples) - before

    def _recorded(self, item: ReferenceItem) -> list[Turn]:
        moves = [(self._env.read(reply.content), reply.loss, seen) for reply, seen in item.turns]
        return [
            Turn(self._env.write(move), move.action, Outcome(seen), loss is not False)
            for move, loss, seen in moves
        ]


async def _no_actor(_: Simulator) -> None:
    return None


def _is_reflection_turn(turn: Turn) -> bool:
    stock = (reflection.STOCK_ACTION, reflection.STOCK_ANSWER)
    return (turn.action, turn.outcome.observation) == stock
