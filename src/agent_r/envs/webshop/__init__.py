"""WebShop: find and buy the product that a shopper describes."""

from agent_r.envs.webshop.environment import WebShop, WebShopOptions

__all__ = ["WebShop", "WebShopOptions"]
