"""What datasets are called, and what is kept of them."""

import re

from hypothesis import given, settings
from hypothesis import strategies as st

from assetd.config.settings import DatasetRule
from assetd.model.fields import ASSET_ID
from assetd.openlineage.datasets import declare, locate
from support.api import WAREHOUSE, dataset


@settings(max_examples=150)
@given(st.text(min_size=1, max_size=400), st.text(max_size=80), st.sampled_from([None, "", "lake:", "p" * 60]))
def test_any_dataset_gets_a_valid_id_that_its_look_alikes_do_not_share(name, namespace, prefix):
    rules = [] if prefix is None else [DatasetRule(match="*", idPrefix=prefix)]
    first = locate(namespace, name, rules)[0]
    names = {name, name + "/", name + "_", "/" + name, name.swapcase(), first}
    ids = {locate(namespace, one, rules)[0] for one in names}

    assert len(ids) == len(names)
    assert all(re.fullmatch(ASSET_ID, one) for one in ids)
    assert locate(namespace, name, []) != locate(namespace + "2", name, [])


def test_a_dataset_keeps_its_name_and_what_is_known_of_it():
    symlink = {"identifiers": [{"namespace": "hive://store", "name": "shop.orders", "type": "TABLE"}]}
    counted = {"outputFacets": {"outputStatistics": {"rowCount": 7}}}

    table = declare(dataset("analytics.marts.orders") | counted, [])
    file = declare(dataset("/lake/orders", "s3://bucket", symlinks=symlink), [])

    assert table["id"] == "postgres:analytics.marts.orders:a88da454de85"
    assert table["metadata"] == {
        "system": "postgres",
        "database": "analytics",
        "schema": "marts",
        "name": "orders",
        "rowCount": 7,
        "openlineage_namespace": WAREHOUSE,
        "openlineage_name": "analytics.marts.orders",
    }
    assert (file["id"][:15], file["metadata"]["table"], file["namespace"]) == ("s3:lake.orders:", "shop.orders", None)
