"""Run the sections, print them, and replace them in the performance page."""

import argparse
import os
import re
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

SECTIONS = (
    "naming",
    "groups",
    "hard_pictures",
    "detector",
    "calibration",
    "compare",
    "photos",
    "visits",
    "cameras",
    "photo_check",
    "refusals",
    "peers",
    "accuracy",
    "serving",
    "fitting",
    "scale",
    "members",
    "checkins",
    "backups",
)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=SECTIONS, help="run just these sections")
    parser.add_argument("--tiny", action="store_true", help="check that it all runs: needs no data, writes nothing")
    parser.add_argument("--page", type=Path, default=Path("docs/performance.md"))
    options = parser.parse_args()
    data = os.environ.get("KERNELFACE_TEST_DATA")
    if not data and not options.tiny:
        parser.error("set KERNELFACE_TEST_DATA to the folder that docs/performance.md describes")
    for name in [name for name in os.environ if name.startswith("KERNELFACE_")]:
        del os.environ[name]
    # Before NumPy and OpenCV load, here and in children.
    os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1", OPENCV_FOR_THREADS_NUM="1")

    from .page import Run

    with TemporaryDirectory() as scratch:
        figures = Path(scratch) if options.tiny else options.page.parent / "figures"
        run = Run(Path(data) if data else None, options.tiny, figures)
        for name in options.only:
            section = import_module(f".{name}", __package__).measure(run).strip() + "\n\n"
            print(section, flush=True)
            if not options.tiny:
                _replace_section(options.page, section)


def _replace_section(page: Path, section: str) -> None:
    heading = re.escape(section.partition("\n")[0])
    old = page.read_text() if page.exists() else ""
    new, found = re.subn(rf"^{heading}\n.*?(?=^## |\Z)", lambda _: section, old, flags=re.MULTILINE | re.DOTALL)
    page.write_text((new if found else f"{old}\n{section}").rstrip() + "\n")


if __name__ == "__main__":
    main()
