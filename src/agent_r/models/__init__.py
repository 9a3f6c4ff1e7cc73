"""Models: in this process, or behind an OpenAI-compatible server."""

from agent_r.core.errors import ModelUnavailable
from agent_r.core.protocols import Model
from agent_r.models.server_settings import ServerSettings
from agent_r.models.settings import ModelSettings


async def open_model(settings: ModelSettings, server: ServerSettings | None = None) -> Model:
    """Imports are late so that a served model never loads torch."""
    if not settings.name:
        raise ModelUnavailable(
            "No model is named. Pass --model with a hub name or a folder, "
            "or --model and --base-url for a server."
        )
    if settings.base_url:
        from agent_r.models.served import ServedModel

        return await ServedModel.connect(settings, server.weights if server else None)
    if server and server.command:
        from agent_r.models.managed import ManagedModel

        return await ManagedModel.start(settings, server)
    from agent_r.models.local import LocalModel

    return LocalModel.load(settings)
