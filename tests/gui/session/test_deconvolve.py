import numpy as np
import pytest
from scipy import ndimage

import napari_retrodiction as nr
from napari_retrodiction.gui.layers.data import RESULT_KEY
from napari_retrodiction.gui.plugin import sample_data

pytestmark = pytest.mark.slow


@pytest.fixture
def app(app):
    app.activate("deconvolve")
    return app


@pytest.fixture
def counts(counts):
    return counts[:32, :32]


@pytest.fixture
def beads(rng):
    points = np.zeros((64, 64))
    points[8::16, 8::16] = 1500
    return rng.poisson(8 + ndimage.gaussian_filter(points, 1.6))


def test_run_matches_library(app, counts):
    app.add_image(counts, scale=(2, 2))
    app.set_values("psf", name="GaussianWidth", sigma=1)
    app.set_values("options", seed=3)
    app.run()
    posterior = nr.deconvolve(counts, nr.gaussian_psf(1), seed=3)
    np.testing.assert_allclose(app.results["upper"].data, posterior.summary().upper, rtol=1e-5)
    assert app.results["mean"].metadata[RESULT_KEY]["prior"] == {"name": "Learned", "network": "v1"}
    assert "Converged" in app.message
    assert (len(app.viewer.layers), app.controller.can_resume) == (6, False)

    app.set_values("levels", level=0.5)
    np.testing.assert_allclose(app.results["upper"].data, posterior.quantile(0.75), rtol=1e-5)

    app.call(app.controller.play_draws)
    layer = app.controller.draw_layers.layers["draws"]
    np.testing.assert_array_equal(layer.data[0], posterior.draws[0, 0])
    np.testing.assert_array_equal(layer.scale, (1, 2, 2))
    assert app.viewer.dims.current_step[0] == len(layer.data) - 1


def test_resume_reaches_convergence(app, counts):
    app.add_image(counts)
    app.set_values("prior", name="TotalVariation", tau=1)
    app.set_values("sampler", name="Langevin", iterations=150)
    app.run()
    assert "Press Continue" in app.message
    for _ in range(8):
        if app.controller.can_resume:
            app.call(app.controller.resume)
    assert "Converged" in app.message


def test_cancelled_run_can_resume(app, counts):
    app.add_image(counts, name="a")
    app.set_values("prior", name="Curvature", tau=1)
    app.set_values("sampler", name="Langevin", iterations=10**7, burn_in=100)
    app.controller.run()
    app.loop.run_until(lambda: "width" in app.controller.sampling_layers.layers)
    app.call(app.session.status.cancel_task)
    assert [layer.name for layer in app.viewer.layers] == ["a"]
    assert app.controller.can_resume
    app.controller.resume()
    app.set_values("sampler", iterations=None)  # the newest request wins
    assert "Converged" in app.message


def test_estimate_sets_sigma(app, beads):
    app.add_image(beads)
    app.call(app.controller.estimate_psf)
    assert app.controller.states["psf"]["sigma"] == pytest.approx(1.6, rel=0.08)
    assert "The spots have" in app.message


def test_estimate_reports_absent_spots(app, rng):
    app.add_image(rng.poisson(5, (32, 32)))
    app.call(app.controller.estimate_psf)
    assert "No isolated spot" in app.message


def test_run_estimates_unset_sigma(app, beads):
    app.add_image(beads)
    app.set_values("prior", tau=0.3)
    app.run()
    assert app.controller.finished_run.settings["psf"].sigma == pytest.approx(1.6, rel=0.08)
    assert "from the spots" in app.message


def test_run_keeps_loaded_default_sigma(app, beads):
    app.add_image(beads)
    app.call(app.controller.apply_settings, {"psf": nr.GaussianWidth(), "prior": nr.Curvature(0.3)})
    app.run()
    assert app.controller.finished_run.settings["psf"] == nr.GaussianWidth()


def test_assumed_sigma_is_reported(app, rng):
    app.add_image(rng.poisson(5, (32, 32)))
    app.set_values("prior", tau=1)
    app.run()
    assert "1.2 is only a guess" in app.message


def test_sample_brings_its_psf(app):
    psf, *_ = app.add_layers(sample_data.make_blurred_sample())
    np.testing.assert_allclose(app.controller.psf_array, psf.data, rtol=1e-5)


def test_chosen_tau_is_recorded(app, counts):
    app.add_image(counts)
    app.set_values("psf", name="GaussianWidth", sigma=1)
    app.set_values("prior", name="Curvature")
    app.run()
    expected = nr.deconvolve(counts, nr.gaussian_psf(1), nr.Curvature()).prior.tau
    assert app.results["mean"].metadata[RESULT_KEY]["findings"]["tau"] == [expected]


def test_sampler_restricts_priors(app, counts):
    app.add_image(counts)
    app.set_values("sampler", name="SPA")
    prior = app.controller.states["prior"]
    assert (prior.selected_class, prior.disabled_classes) == (nr.TotalVariation, {nr.Learned, nr.Curvature})
    assert "SPA cannot use the Learned prior" in app.message
    app.set_values("prior", name="Curvature")
    assert (app.controller.states["sampler"].selected_class, prior.disabled_classes) == (nr.Langevin, set())


def test_invalid_psf_is_explained(app, counts):
    app.add_image(counts)
    app.set_values("psf", name="Optics", aperture=1.6)
    assert "refractive index" in app.controller.psf_error


def test_large_image_is_tiled(app, counts, monkeypatch):
    monkeypatch.setattr("napari_retrodiction.deconvolution.api.MAX_UNTILED_PIXEL_COUNT", 500)
    app.add_image(counts)
    app.set_values("psf", sigma=1)
    app.set_values("prior", name="Curvature", tau=1)
    app.run()
    assert "in tiles" in app.message
    assert app.results["mean"].metadata[RESULT_KEY]["findings"]["converged"]
    expected = nr.deconvolve(counts, nr.GaussianWidth(1), nr.Curvature(1), tiled=True).mean()
    np.testing.assert_allclose(app.results["mean"].data.compute(), expected, rtol=1e-5)
    app.call(app.controller.inspection.select_pixel, (5, 7))
    assert app.controller.inspection.reading.curve.mean == pytest.approx(expected[5, 7], rel=1e-4)


@pytest.mark.filterwarnings("ignore::napari_retrodiction.ConvergenceWarning")
@pytest.mark.parametrize("is_tiled", [False, True])
@pytest.mark.parametrize(("label", "expected_sigma"), [("Use that PSF", 1.6), ("Run anyway", 3)])
def test_wide_psf_offers_remedies(app, beads, is_tiled, label, expected_sigma):
    app.add_image(beads)
    app.set_values("psf", sigma=3)
    app.set_values("prior", name="Curvature", tau=0.3)
    app.set_values("sampler", iterations=60)
    app.call(app.controller.set_keyword, "tiled", is_tiled)
    app.run()
    assert "too wide" in app.message
    assert not app.controller.can_resume
    app.press_action(label)
    assert app.controller.finished_run.settings["psf"].sigma == pytest.approx(expected_sigma, rel=0.15)


def test_run_repeats_after_calibration(app, counts):
    app.add_image(4 * counts)
    app.set_values("prior", name="Curvature", tau=1)
    app.run()
    app.press_action("Calibrate from this image")
    assert app.results["mean"].data.mean() == pytest.approx(counts.mean(), rel=0.1)


def test_draws_expire_with_detector(app, counts):
    app.add_image(counts)
    app.set_values("prior", name="Curvature", tau=1)
    app.run()
    assert app.controller.joint_draws is not None
    app.set_values("detector", efficiency=0.5)
    assert app.controller.joint_draws is None
