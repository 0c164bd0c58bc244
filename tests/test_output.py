import errno
import os
import subprocess
import sys
from pathlib import Path

import filelock
import pandas as pd
import pytest
import xarray as xr

import bnpcopula as bnp
from bnpcopula.output import CSV, FIT, REPORT, check_writable, lock_output

SAVED_FIT = Path(__file__).parent / "saved" / "format-1-normal.nc"
KINDS = {"fit": FIT, "csv": CSV, "report": REPORT}
REPORT_PAGE = b'<!doctype html>\n<h1>NormalMixture fit</h1>\n<p class="verdict converged">'


@pytest.mark.parametrize(
    ("name", "content", "expected_kinds"),
    [
        pytest.param("fit.nc", SAVED_FIT.read_bytes(), {"fit"}, id="fit"),
        pytest.param("fit.csv", SAVED_FIT.read_bytes(), {"fit"}, id="misnamed-fit"),
        pytest.param("cut.nc", SAVED_FIT.read_bytes()[:9000], {"fit"}, id="truncated-fit"),
        pytest.param(
            "sea.nc", bytes(xr.Dataset().to_netcdf(engine="h5netcdf")), set(), id="netcdf"
        ),
        ("rows.csv", b"a;b\nx;y\n", {"csv"}),
        ("rows.txt", b"a,b\n1.5,x\n", {"csv"}),
        ("rows", b"a\n1.5\n", {"csv"}),
        ("notes.txt", b"Dear Ann,\nThe fit, I think, is done.\n", set()),
        ("jobs.toml", b'data = "a.csv"\nseed = [0, 1, 2]\n', set()),
        ("rows.xlsx", b"PK\x03\x04\x00\xff", set()),
        ("report.html", REPORT_PAGE, {"report"}),
        ("report.csv", REPORT_PAGE, {"report"}),
        ("index.html", b"<!doctype html>\n<h1>Home</h1>", set()),
        ("empty", b"", set(KINDS)),
    ],
)
def test_only_a_file_of_the_same_kind_may_be_replaced(tmp_path, name, content, expected_kinds):
    (path := tmp_path / name).write_bytes(content)
    for kind_name, kind in KINDS.items():
        if kind_name in expected_kinds:
            check_writable(path, kind)
        else:
            with pytest.raises(bnp.InputError, match=f"is not {kind.description}"):
                check_writable(path, kind)


def test_a_compressed_csv_is_recognised(tmp_path):
    pd.DataFrame({"a": [1.5]}).to_csv(path := tmp_path / "rows.csv.gz", index=False)
    assert CSV.matches(path)


@pytest.mark.parametrize("method", ["save", "report"])
def test_save_and_report_refuse_other_files_and_read_only_files(tmp_path, method):
    write = getattr(bnp.load(SAVED_FIT), method)
    (path := tmp_path / "other").write_text("a,b\n1,2\n")
    with pytest.raises(bnp.InputError, match="exists and is not a bnpcopula"):
        write(path)
    assert path.read_text() == "a,b\n1,2\n"
    (path := tmp_path / "read-only").touch(0o444)
    with pytest.raises(bnp.InputError, match="it is read-only"):
        write(path)
    assert path.read_bytes() == b""


def test_a_lock_excludes_other_processes_until_its_holder_is_killed(tmp_path):
    path = tmp_path / "fit.nc"
    (alias := tmp_path / "alias.nc").symlink_to(path)
    program = (
        "import pathlib, sys; from bnpcopula.output import lock_output\n"
        "with lock_output(pathlib.Path(sys.argv[1])): print(flush=True); sys.stdin.read()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program, path], **pipes) as holder:
        assert holder.stdout.readline()
        for locked_path in (path, alias):
            with pytest.raises(bnp.InputError, match="another run"), lock_output(locked_path):
                pass
        holder.kill()
    with lock_output(path):
        pass
    assert os.listdir(tmp_path) == ["alias.nc"]


def test_a_file_system_without_locks_gives_a_warning(tmp_path, monkeypatch):
    def raise_enolck(_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(filelock.FileLock, "acquire", raise_enolck)
    with pytest.warns(RuntimeWarning, match="Cannot lock"), lock_output(tmp_path / "fit.nc"):
        pass
