"""The interface of a link, and the links that implement it."""
