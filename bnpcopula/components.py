"""The three functions that a new link registers for its prior."""

from bnpcopula.models.links.components import draw_components, initial_components, statistics

__all__ = ["draw_components", "initial_components", "statistics"]
