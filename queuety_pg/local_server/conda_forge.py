"""A script that installs a conda-forge package: `conda_forge.py SPEC PREFIX DOWNLOADS`."""

import asyncio
import sys
from pathlib import Path

from rattler import Gateway, VirtualPackage, install, solve


async def install_package(spec: str, prefix: Path, downloads: Path) -> None:
    records = await solve(
        ["conda-forge"],
        [spec],
        gateway=Gateway(cache_dir=downloads / "index"),
        virtual_packages=VirtualPackage.detect(),
    )
    await install(records, prefix, cache_dir=downloads / "packages", show_progress=False)


if __name__ == "__main__":
    spec, prefix, downloads = sys.argv[1:]
    try:
        asyncio.run(install_package(spec, Path(prefix), Path(downloads)))
    except Exception as error:  # The installer's errors share no narrower base.
        sys.exit(str(error))
