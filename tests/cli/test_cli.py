import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import latentdyn as ld
from latentdyn.cli import main
from support.doubts import may_warn

FILES = Path(__file__).parents[1] / "files"
QUICK = "--steps 3 --members 1 --background"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys, waves):
    monkeypatch.chdir(tmp_path)
    waves.to_csv("waves.csv", index=False)

    def command(line, *paths):
        with pytest.raises(SystemExit) as stop:
            main([*line.split(), *map(str, paths)])
        return stop.value.code or 0, *capsys.readouterr()

    return command


def test_fit_then_forecast_and_predict_in_the_order_asked(run, waves):
    status, said, _ = run(f"fit waves.csv -o m.ldm --horizon 2 {QUICK}")
    assert (status, said.count("\n"), "served: " in said, "last value" in said) == (0, 2, True, True)
    assert run("forecast m.ldm waves.csv -o f.nc --plot f.png")[0] == 0
    xr.testing.assert_allclose(xr.load_dataset("f.nc"), ld.load("m.ldm").forecast(waves), atol=1e-4)
    assert Path("f.png").read_bytes().startswith(b"\x89PNG")
    Path("at.csv").write_text("series,time\ns1,5\ns0,4\ns1,-1\n")
    assert run("predict m.ldm waves.csv --at at.csv --quantiles 0.025,0.5 -o p.csv")[0] == 0
    table = pd.read_csv("p.csv")
    assert list(table) == ["series", "time", "channel", "mean", "std", "q2.5", "q50"]
    assert table[::2][["series", "time"]].values.tolist() == [["s1", 5], ["s0", 4], ["s1", -1]]
    assert run("fit waves.csv --from m.ldm --steps 2 -o more.ldm")[0] == 0


def test_a_model_remembers_how_its_data_were_read(run, record):
    table = record.assign(level=record.level.mask(record.index == record.index[-1], -1)).reset_index(names="stamp")
    table.assign(stamp=table.stamp.dt.strftime("%d/%m/%Y %H:%M")).to_csv("all.csv", index=False)
    pd.read_csv("all.csv")[-5:].to_csv("last.csv", index=False)
    run(f"fit all.csv -o m.ldm --missing -1 {QUICK}")
    assert run("forecast m.ldm last.csv --horizon 1h -o f.csv")[0] == 0
    assert pd.read_csv("f.csv").time[0] == (record.index[-2] + pd.Timedelta("1h")).isoformat()


def test_backtest_prints_and_writes_its_scores(run):
    status, said, _ = run(f"backtest waves.csv -o scores.csv {QUICK}")
    assert (status, "seasonal naive" in said) == (0, True)
    assert {"forecaster", "channel", "lead", "rmse", "crps", "coverage"} <= set(pd.read_csv("scores.csv"))


def test_inspect_says_how_time_was_read_and_what_was_dropped(run):
    said = run("inspect", FILES / "hobo_year_first.csv")[1]
    assert all(part in said for part in ("year/month/day", "UTC+02:00", "°C", "'#' is a counter"))


@pytest.mark.parametrize("suffix", ["csv", "nc"])
@pytest.mark.parametrize("name", ["hobo_ampm.csv", "unsorted_duplicates.csv", "usgs_dst.rdb"])
@may_warn("are not numbers")
def test_converted_files_read_back_with_every_reading(run, name, suffix):
    run(f"convert -o tidy.{suffix}", FILES / name)
    before, after = ld.read(FILES / name), ld.read(f"tidy.{suffix}")
    for channel in before:
        first, second = (data[channel].dropna("obs") for data in (before, after))
        np.testing.assert_array_equal(first.time, second.time)
        np.testing.assert_allclose(first, second)


def test_names_stay_text_and_numbers_stay_numbers(run):
    Path("odd.csv").write_text("series,time,=1+1,\x1b[31mred\n@x,1,-2,3\n@x,2,-2,3\n-7,1,4,5\n007,1,4,5\n")
    run("convert odd.csv -o tidy.csv")
    lines = Path("tidy.csv").read_text().splitlines()
    assert (lines[1], lines[5], lines[7]) == ("'@x,1.0,'=1+1,-2.0", "-7,1.0,'=1+1,4.0", "007,1.0,'=1+1,4.0")
    assert "=1+1" in ld.read("tidy.csv")
    assert "\x1b" not in "".join(map(str, (*run("inspect odd.csv"), *run("fit odd.csv -o m --targets none"))))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit waves.csv -o nowhere/m.ldm", "cannot write"),
        ("convert waves.csv -o ./waves.csv", "also an input"),
        ("convert waves.csv -o out.txt", ".csv or .nc"),
        ("inspect absent.csv", "absent.csv"),
        ("forecast waves.csv waves.csv -o f.csv", "not a latentdyn model"),
        ("fit waves.csv -o m.ldm --time clock", "no column 'clock'"),
        ("fit waves.csv -o m.ldm --steps many", "--steps"),
    ],
)
def test_errors_are_one_line_with_a_failing_status(run, line, message):
    status, _, complaint = run(line)
    assert (status > 0, complaint.count("\n"), message in complaint) == (True, 1, True)
    assert [path.name for path in Path().iterdir()] == ["waves.csv"]


def test_help_imports_nothing_heavy():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "latentdyn", "fit", "--help"], capture_output=True, text=True
    )
    assert "--horizon" in done.stdout
    assert not any(name in done.stderr for name in ("torch", "pandas", "numpy"))


def test_the_commands_that_ask_a_model_give_what_its_methods_do(run, waves):
    run(f"fit waves.csv -o m.ldm --horizon 2 --bounds a=-1.5:1.5 --kinds b=continuous {QUICK}")
    model = ld.load("m.ldm")
    assert run("impute m.ldm waves.csv -o filled.csv --plot filled.png --title Filled")[0] == 0
    np.testing.assert_allclose(ld.read("filled.csv").a, model.impute(waves).a)
    assert "of 300 readings" in run("surprise m.ldm waves.csv --against others -o odd.csv")[1]
    np.testing.assert_allclose(ld.read("odd.csv").b, model.surprise(waves, against="others").b, atol=1e-6)
    chance = model.crossing(waves, above={"b": 53}).b.values[0, 0, -1]
    assert f"b in series s0: {chance:.1%}" in run("crossing m.ldm waves.csv --above b=53 -o chance.csv")[1]
    assert run("aggregate m.ldm waves.csv --period 1 --how max -o most.nc")[0] == 0
    xr.testing.assert_allclose(xr.load_dataset("most.nc"), model.aggregate("waves.csv", 1, "max"))
    assert run("sample m.ldm waves.csv -n 3 -o paths.csv")[0] == 0
    assert set(pd.read_csv("paths.csv")["sample"]) == {0, 1, 2}
    Path("at.csv").write_text("time\n0\n1\n")
    assert run("sample m.ldm --at at.csv -n 5 -o new.csv")[0] == 0
    assert len(pd.read_csv("new.csv")) == 5 * 2 * 2
    assert "regression" in run("backtest waves.csv --from m.ldm --outages")[1]
    assert run("forecast m.ldm waves.csv -o f.csv --plot f.png --threshold b=53 --title Waves")[0] == 0


def test_netcdf_that_we_wrote_reads_back_for_any_year_and_has_no_valid_range(run):
    time = np.array(["1500-01-01", "1500-01-02", "2500-01-01"], "M8[us]")
    xr.Dataset({"x": ("time", [1.0, 2, 3], {"valid_range": [0, 5]})}, {"time": time}).to_netcdf(
        "far.nc", engine="h5netcdf"
    )
    run("convert far.nc -o tidy.nc")
    np.testing.assert_array_equal(ld.read("tidy.nc").time, time)
    assert "valid_range" not in xr.load_dataset("tidy.nc", decode_times=False).x.attrs


@pytest.mark.filterwarnings("always")
def test_a_warning_is_said_once_however_often_the_fit_meets_its_cause(tmp_path, capsys, rng):
    table = pd.DataFrame({"time": np.arange(20.0), "y": rng.normal(size=20), "spare": np.nan})
    table.to_csv(tmp_path / "record.csv", index=False)
    with pytest.raises(SystemExit):
        main(["fit", str(tmp_path / "record.csv"), "-o", str(tmp_path / "model.ldm")])
    assert capsys.readouterr().err.count("has no readings in ['spare']") == 1


def test_equations_are_simulated_from_flags_or_a_plan_and_their_fit_is_drawn(run):
    time, pump = np.arange(20.0), np.repeat([2.0, 0.0], 10)
    level = 4 * (np.exp(-0.5 * (time - 10).clip(0)) - np.exp(-0.5 * time)) + 1e-3 * np.sin(time**2)
    pd.DataFrame({"time": time, "pump": pump, "level": level}).to_csv("tank.csv", index=False)
    Path("tank.txt").write_text("level' = pump - k * level; k = 1")
    assert "AIC" in run("fit tank.csv --equations tank.txt -o m.ldm")[1]
    assert run("simulate m.ldm --times 0,2 --start level=1 --inputs pump=3 -o run.csv --plot run.png")[0] == 0
    np.testing.assert_allclose(pd.read_csv("run.csv").q50, [1, 6 - 5 / np.e], rtol=0.01)
    Path("plan.csv").write_text("time,pump\n0,1\n1,3\n3,\n")
    assert run("simulate m.ldm --at plan.csv -o plan.nc")[0] == 0
    np.testing.assert_allclose(xr.load_dataset("plan.nc").level.sel(statistic="q50"), [2, 2, 6 - 4 / np.e], rtol=0.01)
    for line, message in [
        ("--inputs pump=3", "either --times"),
        ("--times 0,2 --inputs pump=high", "one finite number"),
    ]:
        status, _, complaint = run(f"simulate m.ldm {line} -o other.csv")
        assert (status > 0, message in complaint, Path("other.csv").exists()) == (True, True, False)
    assert run("describe m.ldm tank.csv --plot fit.svg")[0] == 0
    assert all(word in Path("fit.svg").read_text() for word in ("residual", "pump", "level"))
