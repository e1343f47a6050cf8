"""The dock's response times, in a real window. On Linux with no display, run it under `xvfb-run`."""

import sys
import time

import napari
import numpy as np
from common import ROOT, print_header, print_row
from qtpy.QtCore import QEventLoop, Qt, QTimer

from napari_retrodiction import datasets

sys.path.insert(0, str(ROOT / "tests"))
from driver import Driver, wait

SIZE = 512
rng = np.random.default_rng(41)


def simulate_counts(size):
    return rng.poisson(2 * np.tile(datasets.make_spots(SIZE, 41), (8, 8))[:size, :size]).astype(np.uint16)


def time_response(action, signal, finish=lambda: None):
    """Return the milliseconds from `action()` until `signal` has been emitted and `finish()` has returned."""
    loop = QEventLoop()
    end_times = []

    def record_end():
        finish()
        end_times.append(time.perf_counter())
        loop.quit()

    start_time = time.perf_counter()
    action()
    signal.connect(record_end)
    loop.exec()
    signal.disconnect(record_end)
    return 1000 * (end_times[0] - start_time)


def time_action(action):
    start_time = time.perf_counter()
    action()
    return 1000 * (time.perf_counter() - start_time)


def print_times(label, times):
    print_row(label, f"{np.median(times):.1f}", f"{np.quantile(times, 0.95):.1f}")


def choose_pixel():
    return tuple(rng.integers(0, SIZE, 2).tolist())


def measure_clicks(app):
    app.show_tab("Spots")
    spot_test = app.session.spot_test
    app.click((50, 50))
    times = []
    for _ in range(40):
        times.append(time_response(lambda: spot_test.test_position(choose_pixel(), snap=True), spot_test.changed))
        app.wait_until_idle()
        wait(250)
    print_times("Click to answer", times)
    spot_test.reset()


def measure_hovers(app):
    app.show_tab("Retrodict")
    inspection = app.controller.inspection
    repaint = app.panel.inspector.plot.repaint
    for model in "Adaptive", "Local":
        app.set_values("model", name=model)
        times = []
        for _ in range(100):
            wait(60)
            times.append(
                time_response(lambda: inspection.select_pixel(choose_pixel()), inspection.reading_changed, repaint)
            )
        print_times(f"Hover to repainted plot, {model}", times)


def measure_previews(app):
    app.pick_entry(app.panel.preview_menu, "mean")
    layer = app.controller.preview.group.layers["preview"]
    cases = [(model, "levels", "level") for model in ("Adaptive", "Local", "NonLocal")]
    for model, group, name in *cases, ("Adaptive", "detector", "efficiency"):
        app.set_values("model", name=model)
        times = []
        sizes = []
        for value in np.linspace(0.8, 0.99, 12):
            times.append(time_response(lambda: app.get_state(group).update({name: value}), layer.events.data))
            app.wait_until_idle()
            wait(200)
            sizes.append(layer.data.size**0.5)
        print_times(f"Preview of a new {name}, {model}, {np.median(sizes):.0f}²", times)
    app.pick_entry(app.panel.preview_menu, "off")
    app.set_values("detector", efficiency=1)


def print_stall(app, label, action):
    """Print the seconds until the session is idle after `action()`, and the longest gap between timer ticks."""
    ticks = [time.perf_counter()]
    timer = QTimer(interval=10, timerType=Qt.TimerType.PreciseTimer, timeout=lambda: ticks.append(time.perf_counter()))
    timer.start()
    action()
    app.wait_until_idle()
    wait(100)  # includes the last repaint
    timer.stop()
    print_row(label, f"{ticks[-1] - ticks[0] - 0.1:.2f}", f"{1000 * np.diff(ticks).max():.0f}")


def measure_runs(app, title, sizes):
    app.show_tab(title)
    for size in sizes:
        app.session.source.layer.data = simulate_counts(size)
        app.wait_until_idle()
        print_stall(app, f"{title}, {size}²", app.panel.run_button.click)


def main():
    viewer = napari.Viewer()
    viewer.window.resize(1366, 768)
    viewer.add_image(simulate_counts(SIZE))
    wait(500)
    print_header("Milliseconds", "Median", "95th percentile")
    start_time = time.perf_counter()
    app = Driver(viewer, "Retrodict")
    print_row("Opening the dock", f"{1000 * (time.perf_counter() - start_time):.0f}", "")
    app.wait_until_idle()
    for title in "Deconvolve", "Spots", "Measure":
        print_row(f"Opening its {title} tab", f"{time_action(lambda: app.main_panel.show_tab(title)):.0f}", "")
        app.wait_until_idle()
    # Without a graphics card, any change inside the main window repaints all of it, which takes 50 ms.
    app.dock.setFloating(True)
    measure_clicks(app)
    measure_hovers(app)
    measure_previews(app)

    print_header("Action", "Until done, s", "Longest stall, ms")
    measure_runs(app, "Retrodict", (64, 512, 1024))
    for button in app.panel.view_switcher.buttons.values():
        print_stall(app, f"View {button.text()}, 1024²", button.click)
    app.press(next(iter(app.panel.view_switcher.buttons.values())))
    measure_runs(app, "Retrodict", (4096,))
    app.controller.results.clear()
    measure_runs(app, "Spots", (64, 1024, 4096))
    viewer.close()


if __name__ == "__main__":
    main()
