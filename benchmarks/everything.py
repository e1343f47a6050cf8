"""Run every benchmark, each in a subprocess. On Linux with no display, run it under `xvfb-run`."""

import subprocess
import sys
from pathlib import Path

SPEED_BENCHMARKS = (
    "interfaces",
    "panels",
    "jobs",
    "adaptive",
    "detectors",
    "spots",
    "measurements",
    "deconvolution",
    "samplers",
    "stacks",
)

for name in *SPEED_BENCHMARKS, "readers", "optica_paper", "spa_paper":
    print(f"\n## {name}", flush=True)
    subprocess.run([sys.executable, Path(__file__).with_name(f"{name}.py")], check=True)
