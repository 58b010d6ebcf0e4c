"""For the tests of `storage`."""

import shutil

from assetd.stores.store import Store
from support.postgres import run
from support.site import ROOT
from support.storage import enqueue


def storage_in(bucket, path="assetd"):
    return {"url": f"{bucket.url}/{path}", "options": bucket.options}


def store_of(site):
    return Store(site.config.storage.url, site.config.storage.options)


def kept(site):
    """The names of all that is in the site's `storage`."""

    async def names():
        return sorted([one.name async for page in store_of(site).pages() for one in page])

    return run(names())


def install_file_plugins(site):
    """The site's flows are then known only to its daemons, which have the plug-ins."""
    shutil.copy(ROOT / "tests/data/file_plugins.py", site.home)
    (site.home / "files-1.dist-info").mkdir()
    site.write("files-1.dist-info/METADATA", "Name: files\nVersion: 1\n")
    types = "".join(f"files.{name} = file_plugins:{name}\n" for name in ("Read", "Write", "Pages"))
    site.write("files-1.dist-info/entry_points.txt", f"[assetd.tasks]\n{types}")
    site.env["PYTHONPATH"] = ":".join(filter(None, [str(site.home), site.env.get("PYTHONPATH")]))
    site.reload = lambda: site.process.reload()


def play_with_plugins(site, *tasks):
    return site.end(enqueue(site, site.load(*tasks)))
