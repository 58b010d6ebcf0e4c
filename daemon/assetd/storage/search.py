"""The index by which assets are searched. The migration 0008 explains its tables."""

import math
import re
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from assetd.model.assets import Asset
from assetd.storage.events import BLOCK
from assetd.storage.names import resolved
from assetd.storage.queries import Queries, Transaction, holding
from assetd.storage.tags import FIRST_UNINDEXED

LARGEST_RANGE = 8000
_MOST_TERMS, _MOST_TERMS_OF_A_WORD = 20, 4
_MOST_BYTES = 2 * 1024 * 1024

# What is searched of the asset `a`. A dataset is written as `Dataset` prints it.
_TEXT = """concat_ws(' ', a.id, a.body ->> 'displayName', a.body ->> 'description', (
    SELECT string_agg(concat_ws(
        ' ', alias, regexp_replace(dataset[1], '(?<!:/)/$', '') || '/' || regexp_replace(dataset[2], '^/', '')
    ), ' ')
    FROM (
        SELECT CASE WHEN is_alias THEN key END, dataset FROM assetd.names WHERE asset_id = a.id
        UNION ALL SELECT NULL, dataset FROM assetd.shared_names WHERE asset_id = a.id
    ) names (alias, dataset)
)) COLLATE "C"
"""


class Searched(NamedTuple):
    """An asset, with what is searched of it for words."""

    asset: Asset
    text: str


class Candidate(NamedTuple):
    """An asset that may be what is searched for, with its text as it is now."""

    asset: Asset
    text: str
    is_named: bool


class Candidates(NamedTuple):
    found: list[Candidate]
    after: str | None
    """Where to go on, unless these are the last."""


async def candidates(
    db: Queries,
    *,
    words: Sequence[str],
    key: str | None,
    namespace: str | None,
    scope: Sequence[str] | None,
    among: Sequence[str] | None,
    after: str,
    most: int,
) -> Candidates:
    """The next assets in id order that may have these folded words, and the one that the key leads to.

    None that has them is left out, if it lies within the namespace, and is Global or within one of the scope's.
    One of the words, the namespace and the scope must be given. With `among`, it takes those ids instead of the index.
    """
    # Of a text that is not indexed yet, the database can fold only ASCII. The caller judges the others.
    sql = f"""
        WITH named AS (SELECT {resolved("$key::text")} COLLATE "C" AS id), found AS (
            SELECT id COLLATE "C" FROM assetd.search($query, $patterns, $after, $most) id WHERE $among::text[] IS NULL
            UNION SELECT id FROM unnest($among) id WHERE id COLLATE "C" > $after
            UNION SELECT id FROM named WHERE id > $after
            UNION (
                SELECT asset_id FROM (SELECT DISTINCT asset_id FROM assetd.unindexed WHERE asset_id > $after) u
                WHERE $among IS NULL AND (
                    SELECT octet_length(text) > length(text) OR lower(text) LIKE ALL ($patterns)
                    FROM (
                        SELECT {_TEXT} AS text FROM assetd.assets a WHERE id = u.asset_id
                            AND ($namespace::text IS NULL OR starts_with(namespace, $namespace))
                            AND ($scope::text[] IS NULL OR namespace IS NULL OR namespace ^@ ANY ($scope))
                        OFFSET 0
                    ) one
                )
                ORDER BY asset_id LIMIT $most
            )
            ORDER BY 1 LIMIT $most
        )
        SELECT id, count, body, {_TEXT} AS text, id = (TABLE named) AS is_named
        FROM (
            SELECT id, body, count(*) OVER (),
                sum(coalesce(size, 0)) OVER (ORDER BY id) - coalesce(size, 0) AS bytes_before
            FROM found LEFT JOIN LATERAL (SELECT body, size FROM assetd.assets WHERE id = found.id LIMIT 1) a ON true
        ) a
        WHERE bytes_before < {_MOST_BYTES} ORDER BY id
    """
    given = {"query": _query(words, namespace, scope), "patterns": holding(words), "key": key, "among": among}
    rows = await db.fetch(sql, **given, namespace=namespace, scope=scope, after=after, most=most)
    is_last = not rows or len(rows) == rows[0]["count"] < most
    found = [Candidate(row["body"], row["text"], bool(row["is_named"])) for row in rows if row["body"]]
    return Candidates(found, None if is_last else rows[-1]["id"])


def _query(words: Sequence[str], namespace: str | None, scope: Sequence[str] | None) -> str:
    """The tsquery for `assetd.search`.

    Some of a word's terms are enough, since the text is compared too, and each common term takes time in every range.
    """
    terms = [_term(word) + ":*" for word in words if len(word) < 3]
    for word in words:
        starts = range(len(word) - 2)
        step = math.ceil(len(starts) / _MOST_TERMS_OF_A_WORD) or 1
        terms += (_term(word[start : start + 3]) for start in starts[::-step])
    needed = [" & ".join(list(dict.fromkeys(terms))[-_MOST_TERMS:]) + " | " + _term(" +")] if words else []
    needed += [_term(f" {namespace}")] if namespace else []
    needed += [" | ".join(_term(f" {one}") for one in (".", *scope))] if scope is not None else []
    return " & ".join(f"({one})" for one in needed)


def _term(text: str) -> str:
    return "'\n" + re.sub(r"['\\]", r"\\\g<0>", text) + "'"


async def has_unindexed(db: Queries) -> bool:
    """Whether the indexer has work: on assets that are noted, on those that are yet to be, or on usages."""
    sql = f"""
        SELECT (SELECT true FROM assetd.unindexed ORDER BY asset_id LIMIT 1) OR position <> event OR (
            SELECT min(position) / {BLOCK} < (event + 1) / {BLOCK} FROM assetd.asset_events
            WHERE position >= {FIRST_UNINDEXED}
        )
        FROM assetd.noted, assetd.head
    """
    return bool(await db.value(sql))


async def has_notes(db: Queries) -> bool:
    return bool(await db.value("SELECT true FROM assetd.unindexed ORDER BY asset_id LIMIT 1"))


async def lock(tx: Transaction) -> bool:
    """Takes the indexer's lock, unless another transaction has it."""
    return bool(await tx.value("SELECT pg_try_advisory_xact_lock('assetd.unindexed'::regclass::oid::bigint)"))


async def take_unindexed(tx: Transaction, most: int) -> list[Searched]:
    """Takes the next assets off the list. Those that are gone leave the indexes, and it gives the others to be stored.

    The transaction must hold the indexer's lock.
    """
    sql = f"""
        WITH next AS (
            SELECT asset_id, coalesce((SELECT size FROM assetd.assets WHERE id = asset_id), 0) AS size
            FROM (SELECT DISTINCT asset_id FROM assetd.unindexed ORDER BY asset_id LIMIT $most) u
        ), taken AS (
            SELECT ARRAY(
                SELECT asset_id FROM (SELECT *, sum(size) OVER (ORDER BY asset_id) AS bytes FROM next) next
                WHERE bytes - size < {_MOST_BYTES}
            ) AS ids
        ), noted AS (DELETE FROM assetd.unindexed WHERE asset_id = ANY ((TABLE taken)::text[])),
        found AS (SELECT id, body, {_TEXT} AS text FROM assetd.assets a WHERE id = ANY ((TABLE taken)::text[])),
        gone AS (SELECT ARRAY(SELECT unnest(ids) FROM taken EXCEPT SELECT id FROM found)),
        texts AS (DELETE FROM assetd.search_texts WHERE id = ANY ((TABLE gone)::text[])),
        tags AS (DELETE FROM assetd.asset_tags WHERE id = ANY ((TABLE gone)::text[]))
        SELECT body AS asset, text FROM found
    """
    return await tx.records(Searched, sql, most=most)


async def store(tx: Transaction, folded: Sequence[Searched]) -> None:
    """Indexes the texts that are new or changed. A range that would grow too large is cut in two first."""
    given = {
        "ids": [one.asset["id"] for one in folded],
        "namespaces": [_with_parents(one.asset["namespace"]) for one in folded],
        "texts": [one.text for one in folded],
    }
    new = """
        SELECT id, string_to_array(namespaces, ' ') AS namespaces, text
        FROM unnest($ids::text[], $namespaces::text[], $texts::text[]) new (id, namespaces, text)
    """
    sql = f"""
        WITH changed AS (
            SELECT id FROM ({new}) new WHERE (
                SELECT (namespaces, text) = (new.namespaces, new.text) FROM assetd.search_texts WHERE id = new.id
            ) IS NOT TRUE
        ), old AS (DELETE FROM assetd.search_texts WHERE id = ANY (ARRAY(TABLE changed)))
        TABLE changed
    """
    if changed := await tx.values(sql, **given):
        await _cut_ranges(tx, changed)
        sql = f"""
            INSERT INTO assetd.search_texts
            SELECT id, (SELECT number FROM assetd.search_ranges WHERE first <= id ORDER BY first DESC LIMIT 1),
                namespaces, text
            FROM ({new}) new WHERE id = ANY ($changed::text[])
        """
        await tx.fetch(sql, **given, changed=changed)


def _with_parents(namespace: str | None) -> str:
    return " ".join(accumulate(namespace.split("."), "{}.{}".format)) if namespace else "."


async def merge_pending(tx: Transaction) -> None:
    """New terms and tags wait in a list, to be merged in bulk. Each look-up would read all of that list."""
    sql = """
        SELECT gin_clean_pending_list(oid) FROM pg_class
        WHERE oid = ANY ('{assetd.search_terms, assetd.assets_by_tag, assetd.usages_by_tag}'::regclass[])
            AND pg_has_role(relowner, 'USAGE')
    """
    await tx.fetch(sql)


async def _cut_ranges(tx: Transaction, ids: Sequence[str]) -> None:
    """Cuts each full range that these ids fall into: in its middle or, if they all lie past that, at the first.

    So ids that come in order move no others. A range that has been emptied joins the one before it.
    """
    sql = """
        WITH ranges AS (
            SELECT first, lead(first, 1, '~') OVER (ORDER BY first) AS next FROM assetd.search_ranges
        ), grown AS (
            SELECT first, next, min(id COLLATE "C") AS first_new, count(*) AS added
            FROM ranges JOIN unnest($ids::text[]) id ON id >= first AND id < next GROUP BY first, next
        ), cuts AS (
            SELECT next, greatest(first_new, (
                SELECT id FROM assetd.search_texts WHERE id >= first AND id < next
                ORDER BY id OFFSET $largest / 2 LIMIT 1
            )) AS first
            FROM grown
            WHERE added + (SELECT count(*) FROM assetd.search_texts WHERE id >= first AND id < next) > $largest
        ), new AS (
            INSERT INTO assetd.search_ranges SELECT first FROM cuts ON CONFLICT DO NOTHING RETURNING *
        ), emptied AS (
            DELETE FROM assetd.search_ranges WHERE first = ANY (ARRAY(
                SELECT first FROM ranges WHERE first NOT IN (SELECT first FROM grown UNION SELECT '')
                    AND (SELECT true FROM assetd.search_texts WHERE id >= first AND id < next LIMIT 1) IS NULL
            ))
        )
        UPDATE assetd.search_texts SET range = number FROM new JOIN cuts USING (first) WHERE id >= first AND id < next
    """
    await tx.fetch(sql, ids=ids, largest=LARGEST_RANGE)
