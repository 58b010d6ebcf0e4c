"""Task types that write and read files as a plug-in's author may."""

import os
from datetime import UTC, datetime, timedelta

from assetd.plugin import Task, Wait


class Read(Task):
    uri: str

    async def run(self, context):
        return {"text": (await context.fetch(self.uri)).read_text()}


class Write(Task):
    """Names its file in several ways."""

    forgets: bool = False

    async def run(self, context):
        file = context.files_dir / "a b.txt"
        if not self.forgets:
            file.write_text("hello")
        context.emitted.append({"outputs": [{"id": "written", "type": "File", "metadata": {"path": file.as_uri()}}]})
        return {"uri": file.as_uri(), "unquoted": f"file://{file}", "deep": [{"text": f"It is in {file.as_uri()}."}]}


class Pages(Task):
    """Adds the name of its daemon's directory to one file, once for each daemon, until it has three."""

    async def run(self, context):
        file, here = context.files_dir / "pages", os.path.basename(os.getcwd())
        seen = context.memo.get("seen", [])
        if seen[-1:] != [here]:
            with file.open("a") as stream:
                stream.write(f"{here} ")
            seen = [*seen, here]
            await context.remember(seen=seen, uri=context.memo.get("uri", file.as_uri()))
        if len(seen) < 3:
            raise Wait(datetime.now(UTC) + timedelta(seconds=0.2))
        return {"uri": context.memo["uri"], "memo": sorted(context.memo)}
