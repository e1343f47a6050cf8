"""The set-up asks for the system packages that are missing, and for no others."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

SCRIPT = (Path(__file__).parents[1] / "scripts/environment").read_text("utf-8")
FUNCTION = re.search(r"^system_packages\(\) \{.*?^\}", SCRIPT, re.DOTALL | re.MULTILINE)[0]
#: A user with no rights to install, who is only told what is missing.
PLAIN_USER = "set -eo pipefail; id() { echo 1000; }; sudo() { return 1; }"


@pytest.mark.skipif(not shutil.which("dpkg-query"), reason="only Debian's packages are installed")
def test_only_missing_packages_are_named():
    def ask(names):
        program = f"{PLAIN_USER}\n{FUNCTION}\nsystem_packages {names}"
        result = subprocess.run(["bash", "-c", program], capture_output=True, text=True)
        return result.returncode, result.stderr.partition("apt-get install")[2].split()

    assert ask("bash dpkg") == (0, [])
    assert ask("bash no-such-package") == (1, ["no-such-package"])
