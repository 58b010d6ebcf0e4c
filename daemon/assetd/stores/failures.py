"""Says in one line why a store failed. obstore's own text is long, and can quote a signed URL or a token."""

import html
import re

from assetd.model.errors import AssetdError


class StoreError(AssetdError):
    """The store failed or refused. A write may have happened all the same."""


class MissingObject(StoreError):
    pass


class ObjectExists(StoreError):
    pass


class StoreRefused(StoreError):
    """The server is up, and says that the request is wrong or not allowed."""


_REMEDIES = {
    "NoSuchBucket": "the bucket does not exist",
    "ContainerNotFound": "the container does not exist",
    "InvalidAccessKeyId": "the server does not know this access key id",
    "SignatureDoesNotMatch": "the secret key is not that of this access key id",
    "AccessDenied": "these credentials may not do that, or the bucket does not exist",
}
_CONNECTION = re.compile(r'(?:message: |ConnectError\(\s*)"([^"]+)"|\b(TimedOut|InvalidCertificate|InvalidMessage)\b')


def explain(error: BaseException, doing: str) -> StoreError:
    """The error to raise. `doing` completes "cannot …"."""
    text, _, details = str(error).partition("\n\nDebug source:")
    code = _tag("Code", text)
    cause = _cause(text, details, code)
    # obstore says so for any 409. From S3 that is a clash with another request, which need not leave an object.
    if type(error).__name__ == "AlreadyExistsError" and ("code: 409" not in text or code == "BlobAlreadyExists"):
        return ObjectExists(f"cannot {doing}: it exists already")
    if isinstance(error, FileNotFoundError) and code in (None, "NoSuchKey", "BlobNotFound"):
        return MissingObject(f"cannot {doing}: there is no such object")
    kind = StoreRefused if re.search(r"status code: 40[0-4]", text) else StoreError
    return kind(f"cannot {doing}: {cause}")


def _cause(text: str, details: str, code: str | None) -> str:
    request = re.search(r"Error performing [A-Z]+ (https?://[^/\s?]+)(\S*)", text)
    if not request:
        return re.sub(r"\?\S+", "", " ".join(text.split()))[:300]
    server = request[1]
    if status := re.search(r"non-2xx status code: (\d+[\w ]*)", text):
        said = code and f"{code}: {_REMEDIES.get(code) or _tag('Message', text) or status[1]}"
        cause = f"{server} answered {said or status[1]}"
    elif "redirect" in text.lower():
        cause = f"{server} answered with a redirect. Is the region right?"
    else:
        reasons = [first or second for first, second in _CONNECTION.findall(details)]
        cause = f"no answer from {server}" + (f": {reasons[-1]}" if reasons else "")
    if re.match(r"/(latest/|computeMetadata/|metadata/identity)", request[2]):
        return f"found no credentials in `options` or the environment, and as to the machine's own, {cause}"
    return cause


def _tag(name: str, text: str) -> str | None:
    found = re.search(f"<{name}>([^<]+)", text)
    return found and " ".join(html.unescape(found[1]).split())[:200]
