from agent_r.core.section import Section


class PromptOptions(Section):
    instructions: str | None = None
    """A system message in place of the built-in one."""
    examples: list[str] = []
    """Worked examples, shown after the instructions."""

    def system_message(self, built_in: str) -> str:
        return "\n\nExample:\n".join([self.instructions or built_in, *self.examples])
