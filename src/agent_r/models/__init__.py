"""Models: in this process, or behind an OpenAI-compatible server."""

from agent_r.core.errors import ModelUnavailable
from agent_r.core.protocols import Model
from agent_r.models.settings import ModelSettings


async def open_model(settings: ModelSettings) -> Model:
    """Imports are late so that a served model never loads torch."""
    if not settings.name:
        raise ModelUnavailable(
            "No model is named. Pass --model with a hub name or a folder, "
            "or --model and --base-url for a server."
        )
    if settings.base_url:
        from agent_r.models.served import ServedModel

        return await ServedModel.connect(settings)
    from agent_r.models.local import LocalModel

    return LocalModel.load(settings)
