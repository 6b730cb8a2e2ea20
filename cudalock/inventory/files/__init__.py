"""This package works out which packages a set of environment files would install."""

from dataclasses import replace

from cudalock.classify.images import System, image_system
from cudalock.inventory import Inventory
from cudalock.inventory.files.builder import InventoryBuilder
from cudalock.inventory.files.conda_side import add_conda_packages
from cudalock.inventory.files.pip_side import add_wheels


def files_inventory(builder: InventoryBuilder) -> Inventory:
    """Fill the builder and return its inventory, which has a release only if a lock states one."""
    environment, system = builder.environment, System()
    if image := environment.image:
        is_fully_read = not any(listing.unread for listing in environment.listings)
        system = image_system(
            builder.catalog, image.name, is_altered=image.is_altered, is_fully_read=is_fully_read
        )
        system = replace(system, place=image.place)
    add_conda_packages(builder)
    add_wheels(builder, system)
    return replace(builder.inventory(), system=system)
