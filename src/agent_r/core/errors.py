"""What can go wrong, sorted by who has to act."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager

_NO_ROOM = [os.strerror(code) for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)]


class AgentRError(Exception):
    """Stops the command. The message names the cause and the cure."""


class BudgetSpent(AgentRError):
    """The request or token budget is used up. Finished work is stored."""


class ModelUnavailable(AgentRError):
    """No model is named, or it cannot be loaded or reached."""


class Outage(Exception):
    """A model or an environment failed on one task. Never scored as a lost episode."""


class ContextOverflow(Exception):
    """A prompt is longer than the model can read."""


@contextmanager
def enough_room() -> Iterator[None]:
    """Goes by the message, since the libraries that save weights raise errors of their own."""
    try:
        yield
    except AgentRError, Outage:
        raise
    except Exception as error:
        if cause := next((cause for cause in _NO_ROOM if cause in str(error)), None):
            raise AgentRError(
                f"{cause}. Finished work is stored. Make room, and run the command again."
            ) from error
        raise
