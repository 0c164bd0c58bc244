"""The link that is a mixture of multivariate normals."""

from bnpcopula.models.links.normal import updates  # noqa: F401  (it registers the updates)
