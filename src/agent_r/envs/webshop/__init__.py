from agent_r.core.section import Section


class WebShopOptions(Section):
    pass
