"""The options of each command."""

import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import tifffile
from scipy import ndimage
from simulation import EMCCD, SCMOS, simulate_stored

import napari_retrodiction as nr
from napari_retrodiction import datasets


def test_options_override_settings_file(run_command, counts):
    np.save("eta.npy", efficiency := np.linspace(0.5, 1, counts.size).reshape(counts.shape))
    nr.save_settings("s.json", model=nr.NonLocal(2, window=3), detector=nr.Detector(dark=0.2))
    options = "--settings s.json --sigma 3 --mean-count inf --efficiency eta.npy --level .9"
    assert run_command(f"retrodict a.tif -o r.ome.zarr {options}") == 0
    expected = nr.retrodict(counts, nr.NonLocal(3, window=3, mean_count=np.inf), nr.Detector(efficiency, 0.2))
    np.testing.assert_allclose(nr.open_result("r.ome.zarr").maps.upper, expected.interval(0.9)[1], rtol=1e-5)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("retrodict a.tif -o o --sigma 2", "--sigma does not apply"),
        ("retrodict a.tif -o o --efficiency 2", "efficiency"),
        ("retrodict a.tif -o o.tif --format zarr", "contradicts"),
        ("retrodict a.tif -o o --spacing 1,x", "pixel sizes"),
        ("retrodict a.tif -o a.tif/o", "Cannot create the output directory"),
        ("deconvolve a.tif -o o", "--psf"),
        ("deconvolve a.tif -o o --psf gaussian --sampler spa --prior curvature", "convex"),
        ("retrodict a.tif b.tif -o o.ome.tif", "must be a directory"),
        ("check a.tif --seed -1", "seed"),
    ],
)
def test_invalid_command_exits_with_2(run_command, counts, capsys, line, message):
    with pytest.raises(SystemExit, match="2"):
        run_command(line)
    assert message in capsys.readouterr().err
    assert os.listdir() == ["a.tif"]


@pytest.mark.parametrize(
    ("file_axes", "options"),
    [
        ("ZYX", "--axes TYX --spacing 1,2,3"),
        ("QYX", "--axes tyx --spacing 2,3"),
        ("TYX", "--axes YX --spacing 2,3"),
        ("TYX", "--spacing 1,2,3"),
    ],
)
def test_sum_repeats_follows_axes_option(run_command, rng, file_axes, options):
    tifffile.imwrite("m.tif", movie := rng.poisson(2, (5, 16, 16)).astype("u2"), metadata={"axes": file_axes})
    assert run_command(f"retrodict m.tif -o r.tif --sum-repeats --model singlepixel --mean-count inf {options}") == 0
    result = nr.open_result("r.tif")
    np.testing.assert_allclose(result.maps.mean, movie.sum(0) + 1, rtol=1e-6)
    assert result.settings["spacing"] == (2, 3)


def test_sum_repeats_requires_time_axis(run_command, counts, capsys):
    assert run_command("retrodict a.tif -o r.tif --sum-repeats") == 1
    assert "needs a T axis" in capsys.readouterr().err


@pytest.mark.parametrize(("depth", "expected"), [(5, ("ZYX", (3, 1, 1))), (6, ("QYX", (1, 1, 1)))])
def test_saved_geometry_applies_to_same_shape(run_command, rng, depth, expected):
    np.save("first.npy", rng.poisson(2, (5, 16, 16)))
    np.save("second.npy", rng.poisson(2, (depth, 16, 16)))
    run_command("retrodict first.npy -o r.tif --model singlepixel --axes ZYX --spacing 3,1,1")
    assert run_command("retrodict second.npy -o s.tif --settings r.tif") == 0
    settings = nr.open_result("s.tif").settings
    assert (settings["axes"], settings["spacing"]) == expected


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "prior"),
    [("", nr.Learned()), ("--tau 1", nr.Curvature(1)), ("--prior curvature --tau 1", nr.Curvature(1))],
)
def test_deconvolve_matches_library(run_command, counts, options, prior):
    np.save("b.npy", crop := counts[:32, :32])
    np.save("psf.npy", psf := nr.gaussian_psf(1))
    assert run_command(f"deconvolve b.npy -o r.tif --psf psf.npy {options} --seed 4") == 0
    expected = nr.deconvolve(crop, psf, prior, seed=4).mean()
    np.testing.assert_allclose(nr.open_result("r.tif").maps.mean, expected, rtol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("tiling", ["--tiled", "--no-tiled"])
def test_non_convergence_exits_with_1(run_command, counts, capsys, tiling):
    np.save("b.npy", counts[:32, :32])
    line = f"deconvolve b.npy -o r.tif --psf gaussian --prior curvature --tau 1 --iterations 50 {tiling}"
    assert run_command(line) == 1
    (message,) = capsys.readouterr().err.splitlines()
    assert message.endswith("Run it again with more iterations.")
    assert nr.open_result("r.tif").settings["findings"]["converged"] is False
    assert run_command(line) == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("files", "expected"), [(("r.tif", "s.json"), ("periodic", 9)), (("s.json", "r.tif"), ("open", 4))]
)
def test_last_settings_file_wins(run_command, counts, files, expected):
    np.save("b.npy", counts[:32, :32])
    nr.save_settings("s.json", options=nr.DeconvolutionOptions("periodic", 9))
    run_command("deconvolve b.npy -o r.tif --psf gaussian --prior curvature --tau 1 --seed 4 --iterations 50")
    run_command("deconvolve b.npy -o out.tif --settings {} --settings {}".format(*files))
    settings = nr.open_result("out.tif").settings
    assert (settings["boundary"], settings["seed"]) == expected


@pytest.mark.slow
def test_spots_within_mask_on_channel(run_command, counts):
    mask = np.indices(counts.shape)[1] < 64
    tifffile.imwrite("two.tif", channels := np.stack([counts, counts.T]), photometric="minisblack")
    np.save("mask.npy", mask)
    assert run_command("spots two.tif --axes CYX --mask mask.npy --channel 1 -o s.csv") == 0
    expected = nr.find_spots(channels, axes="CYX", mask=mask, channel=1).positions
    np.testing.assert_allclose(pd.read_csv("s.csv")[["c", "y", "x"]], expected, rtol=1e-5)


def test_spots_matches_library(run_command, counts):
    np.save("=1+1.npy", counts)
    assert run_command("spots =1+1.npy -o s.csv --fdr 0.01") == 0
    table = pd.read_csv("s.csv")
    np.testing.assert_allclose(table[["y", "x"]], nr.find_spots(counts, fdr=0.01).positions, rtol=1e-5)
    assert set(table["source"]) == {"'=1+1"}


@pytest.mark.parametrize(("model", "expected_status"), [("adaptive", 0), ("singlepixel", 1)])
def test_check_returns_verdict(run_command, counts, model, expected_status):
    assert run_command(f"check a.tif --model {model}") == expected_status


@pytest.mark.slow
def test_calibrate_writes_usable_settings(run_command, rng):
    np.save("raw", simulate_stored(rng, 30 * datasets.make_beam(128), SCMOS))
    np.save("dark", simulate_stored(rng, np.zeros((5, 128, 128)), SCMOS))
    assert run_command("retrodict raw.npy -o r.tif") == 1
    assert run_command("calibrate raw.npy --dark-frames dark.npy -o camera.json") == 0
    assert run_command("retrodict raw.npy -o r.tif --settings camera.json") == 0
    assert nr.open_result("r.tif").maps.mean.mean() == pytest.approx(30, rel=0.06)


@pytest.mark.slow
def test_calibration_carries_over_until_refused(run_command, rng, capsys):
    for name, detector in ("x", SCMOS), ("y", SCMOS), ("z", EMCCD):
        np.save(name, simulate_stored(rng, 20 * datasets.make_beam(128), detector))
    assert run_command("retrodict x.npy -o out --calibrate") == 0
    assert run_command("retrodict x.npy y.npy z.npy -o out --calibrate") == 0  # skips x, and loads its detector
    detectors = [nr.load_settings(f"out/{name}.ome.tif")["detector"] for name in "xyz"]
    assert detectors == [nr.calibrate(np.load(f"{name}.npy")) for name in "xxz"]
    assert capsys.readouterr().out.count("calibrated. Gain") == 2


@pytest.mark.slow
def test_suggested_binning_succeeds(run_command, rng, capsys):
    np.save("x", ndimage.gaussian_filter(simulate_stored(rng, 30 * datasets.make_beam(), EMCCD), 1))
    assert run_command("retrodict x.npy -o r.tif --calibrate") == 1
    options = capsys.readouterr().err.split(" or add ")[1].strip().removesuffix(".")
    assert run_command(f"retrodict x.npy -o r.tif {options}") == 0


@pytest.mark.slow
@pytest.mark.parametrize(("arguments", "module"), [("--help", "numpy"), ("deconvolve --help", "qtpy")])
def test_help_does_not_import(arguments, module):
    program = f"import atexit, sys; atexit.register(lambda: print({module!r} in sys.modules))"
    program += "; import napari_retrodiction.cli.__main__"
    result = subprocess.run([sys.executable, "-c", program, *arguments.split()], capture_output=True, check=True)
    assert result.stdout.split()[-1] == b"False"


@pytest.mark.slow
@pytest.mark.parametrize("encoding", ["cp1252", "cp437"])
def test_help_in_legacy_encoding(encoding):
    command = [sys.executable, "-m", "napari_retrodiction.cli", "retrodict", "--help"]
    environment = os.environ | {"PYTHONIOENCODING": encoding}
    words = subprocess.run(command, env=environment, capture_output=True, check=True).stdout.decode(encoding).split()
    assert {"eta.", "m-bar."} <= set(words)
