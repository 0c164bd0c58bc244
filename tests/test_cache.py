"""The persistent cache of compiled code, in new processes."""

import os
import stat
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it sets XDG_CACHE_HOME")

SAVED_FIT = Path(__file__).parent / "saved" / "format-1-normal.nc"
QUERY = f"""
import jax, bnpcopula as bnp
load = bnp.load
assert jax.config.jax_compilation_cache_dir is None
events = []
jax.monitoring.register_event_listener(lambda event, **_: events.append(event))
load({str(SAVED_FIT)!r}).logpdf([1.0, 0.5])
print(sum(event.endswith("cache_hits") for event in events))
"""
ENABLE = """
import jax
from bnpcopula.numerics.cache import enable_compilation_cache
enable_compilation_cache()
print(jax.config.jax_compilation_cache_dir)
"""


def run_program(program, cache_home, **variables):
    environment = {name: value for name, value in os.environ.items() if "JAX_" not in name}
    environment |= {"XDG_CACHE_HOME": str(cache_home), **variables}
    result = subprocess.run(
        [sys.executable, "-c", program], env=environment, capture_output=True, text=True, check=True
    )
    return result.stdout.strip()


def test_a_new_process_reuses_compiled_code_from_a_private_directory(tmp_path):
    directory = tmp_path / "bnpcopula" / "compiled"
    directory.mkdir(parents=True)
    directory.chmod(0o755)
    assert int(run_program(QUERY, tmp_path)) == 0
    assert int(run_program(QUERY, tmp_path)) > 0
    assert stat.S_IMODE(directory.stat().st_mode) == 0o700
    assert list(directory.glob("*-atime"))  # JAX records access times only if the size is bounded


def test_cache_settings_in_the_environment_take_precedence(tmp_path):
    assert run_program(ENABLE, tmp_path, JAX_COMPILATION_CACHE_DIR="mine") == "mine"
    assert run_program(ENABLE, tmp_path, JAX_ENABLE_COMPILATION_CACHE="false") == "None"
    assert not list(tmp_path.iterdir())


def test_an_unusable_cache_directory_is_skipped(tmp_path):
    (tmp_path / "bnpcopula").write_text("a file")
    assert run_program(ENABLE, tmp_path) == "None"
