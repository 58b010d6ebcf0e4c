"""A large file up to the S3 server and down again. Each transfer has a fresh daemon, whose peak memory is its own."""

import filecmp

from bench.rig import Row, memory
from support.s3 import KEY, REGION, S3, SECRET
from support.site import shell, stored, task


def _play(site, flow):
    """The outputs of the flow's tasks, and the daemon's peak memory."""
    daemon = site.daemon()
    runs = site.run(flow)["taskRuns"]
    peak = memory(daemon, "VmHWM")
    daemon.stop()
    return {run["taskId"]: run["outputs"] for run in runs}, peak


def transfers(rig):
    site, megabytes = rig.site(), rig.size(2000)
    with S3() as s3:
        place = {"endpointOverride": s3.endpoint, "region": REGION, "accessKeyId": KEY, "secretKeyId": SECRET}
        place |= {"bucket": s3.bucket().name, "key": "large"}
        make = shell("make", f"head -c {megabytes * 10**6} /dev/urandom > large", outputFiles=["large"])
        up = site.flow(
            "up", make, task("up", "aws.s3.Upload", **place, **{"from": "{{ outputs.make.outputFiles.large }}"})
        )
        down = site.flow("down", task("down", "aws.s3.Download", **place))
        sent, up_peak = _play(site, up)
        got, down_peak = _play(site, down)
    assert filecmp.cmp(stored(sent["make"]["outputFiles"]["large"]), stored(got["down"]["uri"]), shallow=False)
    for work, peak in (("uploading to S3", up_peak), ("downloading from S3", down_peak)):
        beside = f"the file: {megabytes:,} MB"
        yield Row(f"Peak memory, {work}", peak, f"{peak:.0f} MB", beside, peak / megabytes, at_most=0.15)
