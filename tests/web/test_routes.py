"""The listener's routes, and who may use them."""

import base64
import ssl
import subprocess

import pytest

from assetd.config.settings import Http
from assetd.model.errors import BadInput
from assetd.model.problems import validate
from support.api import ASSETS, LINEAGE, REPORTS, Api, dataset, event, listen
from support.site import TABLE, report, table

YAML = {"Content-Type": "application/x-yaml"}
TOKENS = [
    {"name": "admin", "token": "all", "access": "write"},
    {"name": "viewer", "token": "view", "access": "read"},
    {"name": "sales", "token": "limited", "access": "write", "namespaces": ["acme.sales"]},
]


def ids(page, key="id"):
    return [one[key] for one in page["results"]]


def test_reports_are_applied_singly_in_arrays_and_as_yaml(site):
    api = listen(site)

    assert api.post(REPORTS, report("a", taskRunId="1")) == {"position": 1, "duplicate": False, "refused": []}
    assert site.asset("a")
    assert api.post(REPORTS, report("a", taskRunId="1"))["duplicate"]
    api.post(REPORTS, b"{namespace: acme, flowId: f, taskId: t, outputs: [{id: b, type: T}]}", headers=YAML)
    mixed = api.post(REPORTS, [report("c"), {"flowId": "f"}, report("d")], status=400)
    assert ["error" in one for one in mixed["results"]] == [False, True, False]
    assert [asset_id for kind, asset_id in site.events() if kind != "USED"] == ["a", "b", "c", "d"]

    assert "not valid JSON" in api.post(REPORTS, b"{", status=400)["detail"]
    assert "tenant main" in api.post("/api/v1/other/reports", report("e"), status=404)["detail"]
    assert api("GET", REPORTS, status=405).headers["Allow"] == "POST"
    api.get("/nowhere", status=404)


def test_a_nan_or_an_unknown_event_type_costs_only_its_own_item(site):
    api = listen(site)
    reports = [report(table("a", mean=float("nan"))), report(table("b", note="NaN or -Infinity"))]
    events = [event("COMPLETED", "1", outputs=["c"]), event("complete", "2", outputs=["d"], mean=float("-inf"))]

    assert "holds nan" in api.post(REPORTS, reports, status=400)["results"][0]["error"]
    assert "holds nan" in site.report(*reports, status=2).stderr
    [failed] = api.post(f"{LINEAGE}/batch", events)["failed_events"]

    assert "Did you mean COMPLETE?" in failed["reason"]
    assert "holds nan" in api.post(REPORTS, report(table("b") | {"description": float("nan")}), status=400)["detail"]
    assert "name is not text" in api.post(LINEAGE, event("START", outputs=[dataset(float("nan"))]))["warnings"][0]
    assert site.asset("b")["metadata"] == {"note": "NaN or -Infinity"}
    assert len(site.lineage()) == 3


def test_kestras_asset_routes(site):
    api = listen(site)
    vm = f"{ASSETS}/vm:1"

    api.post(ASSETS, b"id: vm:1\ntype: VM\nnamespace: acme.infra\nmetadata: {region: eu, cores: 8}", headers=YAML)
    api.post(f"{ASSETS}/", {"id": "vm:1", "type": "VM"}, status=409)
    api("PUT", vm, {"metadata": {"region": None, "state": "up"}})
    assert api("PUT", vm, api.get(vm)).json["metadata"] == {"cores": 8, "state": "up"}
    api("PUT", vm, {"id": "vm:2"}, status=400)
    api("PUT", f"{ASSETS}/unknown", {"type": "VM"}, status=404)
    api.get(f"{ASSETS}/nul%00", status=404)

    api.post(
        REPORTS, [report("b", flowId="one", inputs=[{"id": "a"}]), report("c", flowId="two", inputs=[{"id": "b"}])]
    )
    searches = {
        "": ["a", "b", "c", "vm:1"],
        "page=2&size=3": ["vm:1"],
        "filters[namespace][EQUALS]=acme": ["a", "b", "c"],
        "filters[namespace][PREFIX]=acme.infra": ["vm:1"],
        f"filters[type][IN]=VM,{TABLE}&filters[id][NOT_EQUALS]=b": ["c", "vm:1"],
        "filters[metadata][GREATER_THAN][cores]=4": ["vm:1"],
        "filters[updated][LESS_THAN]=2001-01-01": [],
        "filters[q][EQUALS]=VM": ["vm:1"],
    }
    assert {query: ids(api.get(f"{ASSETS}/search?{query}")) for query in searches} == searches
    assert api.get(f"{ASSETS}/search?size=1")["total"] == 4
    for query in ("page=0", "size=x", "filters[colour][EQUALS]=1", "filters[id][REGEX]=a", "filters[metadata][IN]=1"):
        api.get(f"{ASSETS}/search?{query}", status=400)
    assert ids(api.get(f"{ASSETS}/usages/search?filters[assetId][EQUALS]=b"), "flowId") == ["two", "one"]

    def nodes(path):
        return {node["uid"] for node in api.get(f"{ASSETS}/{path}")["nodes"]}

    assert nodes("a/dependencies") == {"a", "acme/one", "b"}
    assert nodes("a/dependencies?expandAll=true") == {"a", "acme/one", "b", "acme/two", "c"}
    assert nodes("b/dependencies?destinationOnly=true") == {"b", "acme/two", "c"}
    api("DELETE", vm, status=204)
    api.get(vm, status=404)


def test_tokens_read_or_write_and_hold_their_own_locks(site):
    nobody = listen(site, tokens=TOKENS)
    admin, viewer, sales, stranger = (Api(nobody.daemon, token) for token in ("all", "view", "limited", "al"))
    as_password = {"Authorization": "Basic " + base64.b64encode(b"anyone:all").decode()}

    for api in (nobody, stranger):
        assert api("POST", REPORTS, report("a"), status=401).headers["WWW-Authenticate"] == "Bearer"
        api.get("/metrics", status=401)
    assert [nobody.get(path)["status"] for path in ("/healthz", "/readyz")] == ["alive", "ready"]
    viewer.post(REPORTS, report("a"), status=403)
    nobody.post(REPORTS, report("a"), headers=as_password, status=401)
    assert site.events() == []
    admin.post(REPORTS, report(table("a", None)))
    assert viewer.get(f"{ASSETS}/a") == nobody.get(f"{ASSETS}/a", headers=as_password)
    viewer("DELETE", f"{ASSETS}/a", status=403)

    assert admin.post(f"{ASSETS}/a/lock", {"ttl": "PT1H"})["owner"] == "token:admin"
    for method, path, body in (("PUT", "a", {}), ("DELETE", "a", None), ("POST", "a/lock", None)):
        sales(method, f"{ASSETS}/{path}", body, status=423)
    assert "locked" in sales.post(REPORTS, report(table("a", None), namespace="acme.sales"))["refused"][0]["reason"]
    admin("PUT", f"{ASSETS}/a", {})
    sales("DELETE", f"{ASSETS}/a/lock?executionId=mine", status=204)
    assert viewer.get(f"{ASSETS}/a")["lock"]
    sales("DELETE", f"{ASSETS}/a/lock", status=204)
    assert not viewer.get(f"{ASSETS}/a")["lock"]

    site.configure(http=site.settings["http"] | {"tokens": TOKENS[:1]})
    nobody.daemon.reload()
    viewer.get(f"{ASSETS}/a", status=401)


def test_a_reload_revokes_a_token_though_the_new_address_needs_a_restart(site):
    daemon = listen(site, tokens=TOKENS).daemon
    admin, viewer, nobody = Api(daemon, "all"), Api(daemon, "view"), Api(daemon)
    viewer.get(f"{ASSETS}/search")

    site.configure(http={"listen": "localhost:0", "tokens": TOKENS[:1]})
    daemon.reload()
    viewer.get(f"{ASSETS}/search", status=401)
    assert daemon.logged("daemon.reloaded")[-1]["needsRestart"] == ["http"]

    site.configure(http={"listen": "localhost:0"})
    daemon.reload()
    nobody.get(f"{ASSETS}/search", status=401)
    admin.get(f"{ASSETS}/search")


def test_a_limited_token_neither_sees_nor_changes_other_namespaces(site):
    site.configure(openlineage={"datasets": [{"match": "postgres://*", "idPrefix": ""}]})
    daemon = listen(site, tokens=TOKENS).daemon
    admin, sales = Api(daemon, "all"), Api(daemon, "limited")
    mine = {"namespace": "acme.sales.eu", "flowId": "mine"}
    admin.post(
        REPORTS,
        [
            report(table("rates", None), table("pay", "acme.salesforce"), namespace="acme.hr", flowId="payroll"),
            report(table("deals", "acme.sales.eu"), inputs=[{"id": "pay"}, {"id": "rates"}], **mine),
            report(table("bonus", "acme.hr"), inputs=[{"id": "deals"}], namespace="acme.hr", flowId="payroll"),
        ],
    )
    hidden = [site.asset("pay"), site.asset("bonus")]

    assert ids(sales.get(f"{ASSETS}/search")) == ["deals", "rates"]
    assert sales.get(f"{ASSETS}/search?filters[id][EQUALS]=pay") == {"results": [], "total": 0}
    usages = sales.get(f"{ASSETS}/usages/search")
    assert (sorted(ids(usages, "assetId")), set(ids(usages, "flowId"))) == (["deals", "rates"], {"mine"})
    graph = sales.get(f"{ASSETS}/deals/dependencies?expandAll=true")
    assert {node["id"] for node in graph["nodes"]} == {"deals", "rates", "mine"}
    for method, path in (("GET", ""), ("GET", "/dependencies"), ("DELETE", ""), ("POST", "/lock"), ("DELETE", "/lock")):
        sales(method, f"{ASSETS}/pay{path}", status=404)
    sales("PUT", f"{ASSETS}/pay", {}, status=404)
    sales("PUT", f"{ASSETS}/deals", {"namespace": "acme.hr"}, status=403)
    sales.post(ASSETS, table("new", "acme.hr"), status=403)
    sales.get("/metrics", status=403)

    sales.post(REPORTS, report(table("deals", "acme.sales"), namespace="acme.hr"), status=403)
    outputs = (table("pay", "acme.sales"), table("new", "acme.hr"), table("rates", None, source="sales"))
    assert [one["id"] for one in sales.post(REPORTS, report(*outputs, **mine))["refused"]] == ["pay", "new"]
    assert site.asset("rates")["metadata"] == {"source": "sales"}
    sales.post(REPORTS, report(inputs=[{"id": "bonus", "type": "Retyped"}], **mine))

    sales.post(LINEAGE, event("START", namespace="acme.hr", outputs=["deals"]), status=403)
    assert sales.post(LINEAGE, event("COMPLETE", namespace="acme.sales", outputs=["pay"]))["refused"][0]["id"] == "pay"
    dropped = dataset("pay", lifecycleStateChange={"lifecycleStateChange": "DROP"})
    sales.post(LINEAGE, event("COMPLETE", "drop", namespace="acme.sales", outputs=[dropped]))
    sales.post(LINEAGE, {"dataset": dropped})
    assert sales.post(LINEAGE, {"dataset": dataset("bonus")})["refused"]
    assert [site.asset("pay"), site.asset("bonus"), site.asset("new")] == [*hidden, None]

    child = event("COMPLETE", "child", namespace="acme.hr", parent="app", outputs=["rates"])
    sales.post(LINEAGE, child | {"job": {"namespace": "acme.sales", "name": "load"}})
    admin.post(LINEAGE, event("COMPLETE", "app", namespace="acme.hr", outputs=["rates"]))
    assert site.events()[-2:] == [("UPDATED", "rates"), ("USED", "rates")]
    assert site.lineage()[-1]["namespace"] == "acme.hr"


def test_without_tokens_what_a_foreign_web_page_could_send_is_refused(site):
    api = listen(site)
    api.post(REPORTS, report("a"), headers={"Origin": api.url, "Sec-Fetch-Site": "same-origin"})
    foreign = [
        {"Origin": "https://example.com"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
        {"Host": "example.com", "Origin": "http://example.com"},
        {"Host": "localhost.example.com"},
    ]

    for headers in foreign:
        api.post(REPORTS, report("b"), headers=headers, status=403)
        api.get(f"{ASSETS}/a", headers=headers, status=403)
    for kind in ("text/plain", "application/x-www-form-urlencoded", "multipart/form-data; boundary=x"):
        api.post(REPORTS, report("b"), headers={"Content-Type": kind}, status=415)

    assert site.asset("b") is None
    api.get(f"{ASSETS}/a", headers={"Host": "[::1]:8470", "Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"})


def test_without_tokens_only_loopback_is_allowed():
    with pytest.raises(BadInput, match="only loopback"):
        validate(Http, {"listen": "0.0.0.0:8470"})
    assert validate(Http, {"listen": "0.0.0.0:8470", "tokens": TOKENS}).address == ("0.0.0.0", 8470)


def test_tls_by_config(site):
    site.configure(http={"listen": "127.0.0.1:0", "tls": {"certificate": "cert.pem", "key": "key.pem"}})
    assert "http.tls: cannot load" in site.cli("run", status=2).stderr
    make = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem -subj /CN=assetd"
    subprocess.run(["openssl", *make.split(), "-addext", "subjectAltName=IP:127.0.0.1"], cwd=site.home, check=True)

    api = Api(site.daemon(), ssl=ssl.create_default_context(cafile=site.home / "cert.pem"))

    assert api.url.startswith("https://")
    assert api.post(REPORTS, report("a"))["position"] == 1
    with pytest.raises(ConnectionError):
        Api(api.daemon).get("/healthz")
