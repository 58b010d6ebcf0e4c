"""Counts from the outside what a fault run has left, and names what breaks a promise."""

from collections import Counter, defaultdict
from datetime import datetime
from itertools import pairwise

from fault_run.workload import ROUND, day_of, passes_gate
from support.postgres import Sql


def judge(run):
    counts, violations = {"acknowledged": len(run.senders.acknowledged), "faults": run.faults}, {}
    for part in (_executions, _readiness, _exports, _relay, _s3, _daemons):
        more_counts, more_violations = part(run)
        counts |= more_counts
        violations |= {name: {"count": len(all), "first": all[:5]} for name, all in more_violations.items() if all}
    return counts | {"violations": violations}


def _listed(run, flow):
    """The flow's executions, newest first."""
    return run.site.json("execution", "list", "--flow", f"acme.{flow}", "--limit", 0)


def _executions(run):
    followed = Counter(one["trigger"]["executionId"] for one in _listed(run, "follow"))
    listed = _listed(run, "react")
    executions = Counter(one["trigger"]["asset"]["metadata"]["number"] for one in listed)

    def is_followed_rightly(one):
        """The old release has no Flow trigger."""
        is_early = run.upgraded and one["endDate"] and datetime.fromisoformat(one["endDate"]) < run.upgraded
        return followed[one["id"]] in ((0, 1) if is_early else (1,))

    counts = {
        "executions": len(listed),
        "executionsAfterEndings": followed.total(),
        "revisionsThatRan": len({one["flowRevision"] for one in listed}),
    }
    return counts, {
        "not exactly one execution": [n for n in run.senders.acknowledged | executions.keys() if executions[n] != 1],
        "execution did not succeed": [
            (one["id"], one["state"], one["error"]) for one in listed if one["state"] != "SUCCESS"
        ],
        "ending not followed exactly once": [one["id"] for one in listed if not is_followed_rightly(one)],
    }


def _readiness(run):
    """Only the days of which all reports were sent are judged."""
    firsts = range(0, len(run.senders.acknowledged) - ROUND + 1, ROUND)
    passes = {day_of(number): passes_gate(number) for number in firsts if number >= run.first_full}
    ran = {flow: defaultdict(list) for flow in ("diamond", "join", "gate")}
    for flow, by_day in ran.items():
        for one in reversed(_listed(run, flow)):
            by_day[one["partition"]].append(one)
    with Sql(run.postgres.url) as sql:
        fired = sql("SELECT execution_id, count(*) FROM assetd.firings WHERE partition <> '' GROUP BY 1")
    events = {row["execution_id"]: row["count"] for row in fired}

    def inputs(flow, day):
        return [sorted(asset["id"] for asset in one["trigger"]["assets"]) for one in ran[flow][day]]

    waiting = run.site.json("waiting", "list", "--limit", 0)
    held = {(one["flowId"], one["partition"], one["holds"][0]["kind"]) for one in waiting if one["partition"] in passes}
    every = [runs for by_day in ran.values() for runs in by_day.values()]
    return {"days": len(passes), "executionsAfterHolds": sum(map(len, every))}, {
        "diamond did not run once with both": [day for day in passes if inputs("diamond", day) != [["left", "right"]]],
        "join did not take each event once": [
            day
            for day in passes
            if inputs("join", day)[:1] != [["orders", "payments"]]
            or sum(events[one["id"]] for one in ran["join"][day]) != 3
        ],
        "gate ran wrongly": [day for day in passes if len(ran["gate"][day]) != passes[day]],
        "wrong groups wait": sorted(held ^ {("gate", day, "CHECKS") for day in passes if not passes[day]}),
        "partition overlapped": [b["id"] for runs in every for a, b in pairwise(runs) if b["startDate"] < a["endDate"]],
        "held execution did not succeed": [one["id"] for runs in every for one in runs if one["state"] != "SUCCESS"],
    }


def _exports(run):
    in_files, run_ids = run.consumer.numbers, run.sink.run_ids
    numbers = run.senders.acknowledged | in_files.keys()
    counts = {"linesInFiles": in_files.total(), "repeatsAtSink": sum(len(ids) - 1 for ids in run_ids.values())}
    return counts, {
        "not in exactly one file": [n for n in numbers if in_files[n] != 1],
        "not at the sink under one run id": [n for n in numbers if len(set(run_ids[n])) != 1],
        "parked": run.site.json("parked", "list"),
    }


def _relay(run):
    """An event may arrive again, but never before one that its job sent earlier has arrived."""

    def key(event):
        return event["run"]["runId"], event["eventType"]

    missing, strange, disordered = [], [], []
    for job in run.senders.events.keys() | run.sink.relayed.keys():
        sent = {key(event): event for event in run.senders.events[job]}
        arrived = dict.fromkeys(map(key, run.sink.relayed[job]))
        missing += sent.keys() - arrived.keys()
        strange += [key(event) for event in run.sink.relayed[job] if event != sent.get(key(event))]
        if [one for one in arrived if one in sent] != [one for one in sent if one in arrived]:
            disordered.append(job)
    acknowledged, arrivals = (sum(map(len, by_job.values())) for by_job in (run.senders.events, run.sink.relayed))
    return {"openLineageEvents": acknowledged, "repeatsOfRelayed": arrivals - acknowledged + len(missing)}, {
        "event not relayed": missing,
        "relayed event not as it was sent": strange,
        "job relayed out of order": disordered,
    }


def _s3(run):
    if not run.buckets:
        return {}, {}
    counts, violations = run.buckets.judge(run.site, run.senders.acknowledged)
    return {"s3": counts}, violations


def _daemons(run):
    daemons = [daemon for node in run.nodes for daemon in node.daemons]
    logged = sum((daemon.events() for daemon in daemons), Counter())
    counts = {
        "upgrades": int(bool(run.upgraded)),
        "executionsOfOldRelease": sum(daemon.events()["execution.finished"] for daemon in daemons if daemon.is_old),
        "requestsSentAgain": run.senders.resent,
        "commitsSeenAndLost": run.ended_waits,
        "executionsResumed": logged["execution.resumed"],
        "leasesLost": logged["execution.lease_lost"],
    }
    return counts, {
        "daemon ended by itself": run.ended_by_themselves,
        "crash, secret or plain text in a log": [line for daemon in daemons for line in daemon.bad_lines],
    }
