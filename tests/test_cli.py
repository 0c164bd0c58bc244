import io
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bnpcopula as bnp
from bnpcopula.cli import commands, main
from bnpcopula.output import lock_output

SHORT = "--model normal-mixture --chains 2 --warmup 300 --draws 50 --thin 6"


@pytest.fixture
def run(capsys, tmp_path, monkeypatch, skewed):
    monkeypatch.chdir(tmp_path)
    skewed.assign(note="=1+1").to_csv("data.csv", index=False)

    def run_command(command, status=0):
        assert main(command.split()) == status
        output = capsys.readouterr()
        return output.err if status else output.out

    return run_command


def test_fit_summary_sample_and_score_match_python(run, get_fit, skewed):
    fit = get_fit("NormalMixture")
    printed = run(f"fit data.csv --out fit.nc {SHORT}")
    assert "Left out: note (text)" in printed
    assert run("summary fit.nc") == printed
    rows = pd.read_csv(io.StringIO(run("sample fit.nc -n 7 --seed 2")))
    pd.testing.assert_frame_equal(rows, fit.sample(7, seed=2))
    run("score fit.nc data.csv --out scores.csv")
    scores = pd.read_csv("scores.csv")
    np.testing.assert_allclose(scores["logpdf"], fit.logpdf(skewed))
    assert set(scores["note"]) == {"'=1+1"}


@pytest.mark.filterwarnings("default:Extrapolating")
def test_sample_takes_values_and_ranges(run, get_fit, capsys):
    fit = get_fit("NormalMixture")
    fit.save("fit.nc")
    for text, value in {"1.5": 1.5, "-1:": (-1, None)}.items():
        rows = pd.read_csv(io.StringIO(run(f"sample fit.nc -n 7 --seed 0 --given Score={text}")))
        pd.testing.assert_frame_equal(rows, fit.given({"score": value}).sample(7, seed=0))
    assert "takes VALUE or LOW:HIGH, not 'x'" in run("sample fit.nc --given score=x", status=2)
    assert main(["sample", "fit.nc", "--seed", "0", "--given", "score=30"]) == 0
    assert capsys.readouterr().err.startswith("bnpcopula: Extrapolating: 'score'")


def test_data_flags_are_passed_to_the_fit(run, skewed):
    skewed.assign(flag=skewed.index < 9, count=1, weight=2.5).to_csv("data.csv", index=False)
    flags = "--bounds score=-9:9 --resolution cost=1 --censored cost=right:flag"
    printed = run(f"fit data.csv {SHORT} {flags} --frequency-weights count --survey-weights weight")
    for text in ("2 columns", "from -9 to 9", "rounded to 1; 9 censored", "worth 300"):
        assert text in printed


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit absent.csv", "absent.csv"),
        ("fit data.csv --columns cost,price", "no column 'price'"),
        ("fit data.csv --columns note", "'=1+1' in row 2"),
        ("fit data.csv --chains 0", "chains must be"),
        ("fit data.csv --out absent/fit.nc", "does not exist"),
        ("fit data.csv --out data.csv", "would overwrite an input"),
        ("fit data.csv --draws 1000000000", "over the limit"),
        ("fit data.csv --out fit.nc --checkpoint fit.nc", "--out and --checkpoint are both"),
        ("demo --out page --report page", "--out and --report are both"),
        ("demo --report data.csv", "is not a bnpcopula report"),
        ("summary data.csv", "not a bnpcopula fit"),
    ],
)
def test_bad_input_exits_with_one_clear_line(run, command, message):
    error = run(command, status=2)
    assert message in error
    assert error.count("\n") == 1


def test_sample_draws_new_rows_unless_given_a_seed(run, get_fit):
    get_fit("NormalMixture").save("fit.nc")
    assert run("sample fit.nc -n 3 --seed 0") == run("sample fit.nc -n 3 --seed 0")
    assert run("sample fit.nc -n 3") != run("sample fit.nc -n 3")


def test_no_rounded_gives_the_values_before_rounding(run, skewed):
    skewed.round({"cost": 0}).to_csv("data.csv", index=False)
    run(f"fit data.csv --resolution cost=1 --out fit.nc {SHORT}")
    for flag, is_rounded in {"": True, "--no-rounded": False}.items():
        rows = pd.read_csv(io.StringIO(run(f"sample fit.nc -n 7 --seed 0 {flag}")))
        assert (rows["cost"] % 1 == 0).all() == is_rounded


def test_only_the_reading_options_and_types_that_are_set_are_passed(run, monkeypatch):
    calls = []
    monkeypatch.setattr(bnp, "read_table", lambda _, **options: options)
    monkeypatch.setattr(
        commands,
        "_fit_and_print_summary",
        lambda data, **options: calls.append((data, options.get("types", "unset"))),
    )
    run("fit data.csv")
    run(r"fit data.csv --encoding cp1250 --separator \t --types a=ordinal --types b=count")
    assert calls == [
        ({}, "unset"),
        ({"encoding": "cp1250", "separator": "\t"}, {"a": "ordinal", "b": "count"}),
    ]


def test_fit_and_score_read_with_the_given_options(run, skewed):
    table = skewed.rename(columns={"cost": "koszt_zł"})
    table.to_csv("polish.txt", sep="\t", decimal=",", encoding="cp1250", index=False)
    flags = r"--encoding cp1250 --separator \t --decimal ,"
    run(f"fit polish.txt --out fit.nc {flags} {SHORT}")
    scores = pd.read_csv(io.StringIO(run(f"score fit.nc polish.txt {flags}")))
    np.testing.assert_allclose(scores["logpdf"], bnp.load("fit.nc").logpdf(table))


@pytest.mark.parametrize(
    "command", ["sample fit.nc --seed 0", "score fit.nc data.csv", "report fit.nc"]
)
def test_a_command_writes_to_the_null_device_and_repeats_the_verdict(run, get_fit, capsys, command):
    fit = get_fit("NormalMixture")
    assert not fit.converged
    fit.save("fit.nc")
    assert main([*command.split(), "--out", os.devnull]) == 0
    assert capsys.readouterr() == ("", f"bnpcopula: {fit.diagnosis.verdict}\n")


def test_a_converged_fit_gives_no_warning(run, get_fit, capsys, monkeypatch):
    get_fit("NormalMixture").save("fit.nc")
    monkeypatch.setattr(bnp.Fit, "converged", True)
    assert main(["sample", "fit.nc", "--seed", "0"]) == 0
    assert capsys.readouterr().err == ""


def test_fit_writes_to_the_null_device(run):
    assert "300 rows" in run(f"fit data.csv --out {os.devnull} {SHORT}")
    assert Path(os.devnull).is_char_device()
    assert os.listdir() == ["data.csv"]


@pytest.mark.parametrize(
    "command", ["demo", "fit absent.csv", "sample absent.nc", "score absent.nc absent.csv"]
)
def test_the_output_is_checked_before_any_input_is_read(run, command):
    Path("read-only").touch(0o444)
    assert "it is read-only" in run(f"{command} --out read-only", status=2)
    with lock_output(Path("locked")):
        assert "another run is writing it" in run(f"{command} --out locked", status=2)
    assert sorted(os.listdir()) == ["data.csv", "read-only"]


def test_a_command_replaces_only_the_same_kind_of_file(run):
    Path("other.csv").write_text("a,b\n1,2\n")
    assert "is not a bnpcopula fit" in run(f"fit data.csv --out other.csv {SHORT}", status=2)
    assert Path("other.csv").read_text() == "a,b\n1,2\n"
    for seed in (0, 1):
        run(f"fit data.csv --out fit.nc --seed {seed} {SHORT}")
    Path("copy.nc").write_bytes(Path("fit.nc").read_bytes())
    assert "is not a CSV file" in run("sample fit.nc --seed 0 --out copy.nc", status=2)
    assert "is not a bnpcopula report" in run("report fit.nc --out other.csv", status=2)
    run("sample fit.nc --seed 0 --out other.csv")
    assert len(pd.read_csv("other.csv")) == 1000
    assert sorted(os.listdir()) == ["copy.nc", "data.csv", "fit.nc", "other.csv"]


def test_help_does_not_import_jax():
    command = [sys.executable, "-X", "importtime", "-m", "bnpcopula", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "demo" in result.stdout
    assert "jax" not in result.stderr


@pytest.mark.slow
def test_the_demo_converges_on_the_penguins(run):
    printed = run("demo --out demo.nc")
    assert "342 rows, 4 columns" in printed
    assert "Converged" in printed
    assert Path("bnpcopula-demo.html").read_text().count("<img") == 6
    assert bnp.load("demo.nc").sample(4000, seed=0)["body_mass_g"].mean() == pytest.approx(
        4202, abs=90
    )
