from assetd.model.errors import AssetdError
from assetd.runner.context import Context, Task


class CountWords(Task):
    source_text: str  # sourceText in a flow

    async def run(self, context: Context) -> dict[str, int]:
        if not self.source_text.strip():
            raise AssetdError("sourceText is blank")
        context.log("INFO", "Counting")
        return {"words": len(self.source_text.split())}
