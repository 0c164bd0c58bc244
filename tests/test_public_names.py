"""Every public name works as the first access in a process."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import bnpcopula as bnp

NAMES = [*bnp.__all__, *(f"distributions.{name}" for name in bnp.distributions.__all__)]

# Third-party libraries stay imported. The package's own modules are imported anew for each name.
FIRST_ACCESS_SCRIPT = """
import importlib, json, operator, sys

errors = {}
for name in sys.argv[1:]:
    for module in [module for module in sys.modules if module.split(".")[0] == "bnpcopula"]:
        del sys.modules[module]
    try:
        operator.attrgetter(name)(importlib.import_module("bnpcopula"))
        errors[name] = None
    except Exception as error:
        errors[name] = repr(error)
print(json.dumps(errors))
"""


def run_python(*arguments, directory=None):
    command = [sys.executable, "-c", *arguments]
    result = subprocess.run(command, cwd=directory, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def first_access_errors():
    return json.loads(run_python(FIRST_ACCESS_SCRIPT, *NAMES))


@pytest.mark.parametrize("name", NAMES)
def test_public_name_works_as_first_access(first_access_errors, name):
    assert first_access_errors[name] is None


def test_example_link_imports_in_new_process():
    script = "import diagonal_link; print(diagonal_link.DiagonalCopula().link.shrinkage)"
    assert run_python(script, directory=Path(__file__).parents[1] / "notebooks").strip() == "0.2"
