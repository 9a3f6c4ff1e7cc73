"""What stays with the command's own process when tasks go to other machines."""

from agent_r.core.errors import AgentRError
from agent_r.core.progress import Progress
from agent_r.models.budget import Budget, BudgetSettings
from agent_r.models.server_settings import Adapter
from agent_r.runs.adapters import adapter_of
from agent_r.runs.folder import RunFolder
from agent_r.runs.journal import Journals
from agent_r.runs.records import BASE


class Home:
    """A bench's only way to the run folder, the budget and the user.

    A worker's calls arrive as messages, in order. It waits only for the `async` ones, so only
    those can return anything.
    """

    def __init__(self, folder: RunFolder, limits: BudgetSettings, progress: Progress) -> None:
        self.budget, self.journals = Budget(limits), Journals()
        self._folder, self._progress = folder, progress
        self._noted: set[str] = set()
        self._identities: dict[tuple[str, str], str] = {}

    def note_once(self, message: str) -> None:
        if message not in self._noted:
            self._noted.add(message)
            self._progress.note(message)

    async def catch_up(self) -> None:
        """Returns once all that was sent before has been acted on."""

    async def confirm(self, role: str, checkpoint: str, identity: str) -> None:
        """Refuse weights other than those that the folder, or another worker, has."""
        if (first := self._identities.setdefault((role, checkpoint), identity)) != identity:
            raise AgentRError(
                f"The {role} was {first} and has now been loaded as {identity}. "
                "Give every machine the same weights, and run the command again."
            )
        if checkpoint == BASE:
            self._folder.pin(f"{role}.name", identity)

    async def adapter(self, checkpoint: str) -> Adapter:
        return adapter_of(self._folder, checkpoint)
