"""The link that is a random Bernstein density."""

from bnpcopula.models.links.bernstein import updates  # noqa: F401  (it registers the updates)
