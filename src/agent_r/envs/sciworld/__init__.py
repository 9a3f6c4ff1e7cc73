from agent_r.core.section import Section


class SciWorldOptions(Section):
    pass
