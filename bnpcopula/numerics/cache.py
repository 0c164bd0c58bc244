"""Keeping compiled code on disk, so that a new process need not compile it again."""

import os
from contextlib import suppress

import jax
import platformdirs

MAX_CACHE_BYTES = 500_000_000
_MIN_COMPILE_SECONDS = 0.1


def enable_compilation_cache() -> None:
    """Point JAX's persistent cache at a private directory, unless the user set or disabled it.

    JAX runs the code that it finds there, so a directory that belongs to another user, or that
    cannot be made private, is not used. Bounding the size also makes JAX lock the directory for
    each access, which makes it safe under concurrent processes.
    """
    settings = jax.config.values
    if (
        settings["jax_compilation_cache_dir"] is not None
        or not settings["jax_enable_compilation_cache"]
    ):
        return
    directory = platformdirs.user_cache_path("bnpcopula") / "compiled"
    with suppress(OSError):  # without a writable home directory, every process compiles
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        if os.name == "posix" and directory.stat().st_uid != os.geteuid():
            return
        directory.chmod(0o700)
        if settings["jax_compilation_cache_max_size"] == -1:
            jax.config.update("jax_compilation_cache_max_size", MAX_CACHE_BYTES)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", _MIN_COMPILE_SECONDS)
        jax.config.update("jax_compilation_cache_dir", str(directory))
