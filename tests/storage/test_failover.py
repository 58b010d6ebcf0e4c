"""A primary with a synchronous standby, and a URL that names both."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from assetd.storage.url import for_each_host
from support.api import EXECUTIONS, LINEAGE, REPORTS, event, listen
from support.postgres import Sql, run
from support.relay import Relay
from support.site import report
from support.standby import Pair
from support.waiting import wait_for

pytestmark = pytest.mark.slow
REQUESTS = {
    "report": (REPORTS, report("orders", taskRunId="one"), {}),
    "event": (LINEAGE, event("COMPLETE", outputs=["orders"]), {}),
    "start": (f"{EXECUTIONS}/acme/mart", {}, {"Idempotency-Key": "one"}),
}


@pytest.mark.parametrize("kind", REQUESTS)
def test_a_repeat_is_not_acknowledged_while_only_the_primary_has_the_first(new_site, kind):
    path, body, headers = REQUESTS[kind]
    with ThreadPoolExecutor() as threads, Pair() as pair:
        site = new_site(pair.url)
        site.flow("mart")
        api = listen(site, anonymous="operate")
        site.cli("flow", "pause", "acme.mart")

        def send():
            """Ends every commit's wait for the standby, as a time-out would, until the request is answered."""
            answer = threads.submit(api, "POST", path, body, headers, status=None)
            wait_for(lambda: answer.done() or pair.end_waits() < 0)
            return answer.result().status

        def stored():
            with Sql(pair.url) as sql:
                return sql.value("SELECT (SELECT count(*) FROM assetd.executions) + lineage FROM assetd.head")

        pair.cut_off_standby()
        assert wait_for(lambda: (send(), stored()) == (503, 1))
        assert send() == 503

        pair.fail_over()
        assert stored() == 0
        wait_for(lambda: api("POST", path, body, headers, status=None).status < 300)
        assert stored() == 1


def test_a_host_that_is_silent_is_passed_over_and_not_tried_first_again(postgres, site):
    with Relay(postgres.port) as silent:
        silent.silence()
        db = site.connect(site.database.replace("@", f"@127.0.0.1:{silent.port},") + "?connect_timeout=3")

        assert run(db.value("SELECT 1")) == 1
        assert silent.stalled == 1


@pytest.mark.parametrize(
    ("url", "each"),
    {
        "postgresql://u:p,w@a:1,[::1]:2/d?x=y,z": [
            "postgresql://u:p,w@a:1/d?x=y,z",
            "postgresql://u:p,w@[::1]:2/d?x=y,z",
        ],
        "postgres://a,b": ["postgres://a", "postgres://b"],
        "postgresql://u@/d?host=/run/a,/run/b": ["postgresql://u@/d?host=/run/a,/run/b"],
    }.items(),
)
def test_a_url_is_split_only_between_its_hosts(url, each):
    assert for_each_host(url) == each
