import asyncio

import pytest

from assetd.config.secrets import MASK, Secrets
from assetd.expressions import Scope, Template


@pytest.mark.parametrize("user", ["", "a:", "ab:", "abc:"])
@pytest.mark.parametrize("encoding", ["urlencode", "base64encode"])
def test_a_secret_that_a_filter_has_encoded_is_masked_in_logs_and_errors(user, encoding):
    secrets = Secrets()
    scope = Scope({"vars": {"text": user + secrets.remember("correct horse~battery")}})
    text = asyncio.run(Template("{{ vars.text | " + encoding + " }}").render(scope))

    for shown in (secrets.mask(text), secrets.mask_error(text)):
        assert MASK in shown
        assert len(shown.replace(MASK, "")) <= 12
