from agent_r.core.section import Section


class ServerSettings(Section):
    command: str | None = None
    """A server for the run to start and stop."""
