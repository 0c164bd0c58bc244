"""The notebooks and the examples in the docs run unchanged. `.ci/first-use` runs the README's."""

import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

from bnpcopula.inference import stopping

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_runs_and_draws_as_many_plots_as_its_saved_output(path, monkeypatch):
    def count_plots(notebook):
        outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
        return sum("image/png" in output.get("data", {}) for output in outputs)

    monkeypatch.setenv("BNPCOPULA_QUICK", "1")
    monkeypatch.delenv("MPLBACKEND", raising=False)  # it would replace the inline backend
    notebook = nbformat.read(path, as_version=4)
    saved_count = count_plots(notebook)
    client = NotebookClient(notebook, resources={"metadata": {"path": path.parent}})
    assert count_plots(client.execute()) == saved_count > 0


def extract_examples(page):
    return "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))


@pytest.mark.parametrize(
    "page",
    list(filter(extract_examples, sorted(ROOT.glob("docs/*.md")))),
    ids=lambda p: p.stem,
)
@pytest.mark.filterwarnings("ignore::bnpcopula.ConvergenceWarning")
def test_the_code_on_a_page_runs(page, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(stopping, "MAX_COST", 0)  # every fit stops after its first round
    exec(extract_examples(page), {})
    assert capsys.readouterr().out
