"""The models of a joint density: margins times a link."""
