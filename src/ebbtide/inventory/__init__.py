"""`inventory`: what a folder of older archives holds. It needs no policy, and changes nothing."""

from ebbtide.inventory.listing import Inventory, Item, inventory

__all__ = ["Inventory", "Item", "inventory"]
