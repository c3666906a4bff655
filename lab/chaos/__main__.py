import argparse
import asyncio
import sys
import tempfile
from pathlib import Path

from lab.chaos.campaign import Plan, campaign
from lab.chaos.faults import FAULTS
from lab.control import Lab
from lab.disk import can_mount


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="python -m lab.chaos", description="Exits 1 if Inquest lost or made up anything."
    )
    parser.add_argument("--seed", type=int, default=Plan.seed)
    parser.add_argument("--failures", type=int, default=Plan.failures)
    parser.add_argument("--rate", type=float, default=Plan.rate, help="failures a second")
    parser.add_argument("--database", choices=("postgresql", "sqlite"), default=Plan.database)
    parser.add_argument(
        "--faults", nargs="+", choices=FAULTS, default=Plan.faults, metavar="NAME", help=", ".join(FAULTS)
    )
    parser.add_argument(
        "--no-resume", dest="resumes", action="store_false", help="forget the cursors, so that it fails"
    )
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="leave the logs and the database here")
    flags = vars(parser.parse_args())
    if "full-disk" in flags["faults"] and not can_mount():
        parser.error("the fault full-disk mounts a disk, which takes root; leave it out with --faults")
    with tempfile.TemporaryDirectory(prefix="inquest-chaos-") as scratch, Lab(Path(scratch)) as lab:
        folder = flags.pop("keep") or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        count = asyncio.run(campaign(Plan(**flags), lab, folder))
    print(count)
    return 0 if count.holds else 1


sys.exit(main())
