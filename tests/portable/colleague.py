"""An environment with torch, transformers and what those two require. It links to their files, to spare an install."""

import os
import sys
import sysconfig
import venv
from importlib.metadata import distribution

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.harness import finish

_PROOF = "import importlib.util as u\nassert not any(map(u.find_spec, ['dbert', 'deepspeed', 'pyarrow']))\n"


def run_without_dbert(folder, script, *arguments, cwd=None):
    if not (home := folder / "colleague").exists():
        venv.create(home, symlinks=True)
        packages = home / os.path.relpath(sysconfig.get_path("purelib"), sys.prefix)
        for found in _with_requirements("torch", "transformers"):
            for top in {file.parts[0] for file in found.files} - {"..", *os.listdir(packages)}:  # noqa: PTH208
                (packages / top).symlink_to(found.locate_file(top))
    variables = os.environ | {"HF_HUB_OFFLINE": "1", "HF_MODULES_CACHE": str(home / "modules")}
    return finish([home / "bin/python", "-I", "-c", _PROOF + script, *arguments], cwd=cwd or folder, env=variables)


def _with_requirements(*names):
    found, waiting = {}, list(names)
    while waiting:
        if (name := canonicalize_name(waiting.pop())) not in found:
            found[name] = distribution(name)
            required = map(Requirement, found[name].requires or ())
            waiting += [each.name for each in required if not each.marker or each.marker.evaluate({"extra": ""})]
    return found.values()
