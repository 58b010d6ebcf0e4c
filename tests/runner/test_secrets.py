"""A secret stays masked for as long as its execution lasts."""

import json

from support.site import shell, task


def test_a_secret_stays_masked_after_a_wait_in_a_key_and_behind_a_files_address(site):
    site.secret("TOKEN", "correct-horse-battery")
    kept, secret = site.home / "kept", "{{ secret('TOKEN') }}"
    flow = site.flow(
        "leaks",
        shell("write", f"echo {secret} > {kept}", "touch f", outputFiles=["f"]),
        task("show", "core.output.OutputValues", values={secret: "{{ outputs.write.outputFiles.f }}?" + secret}),
        task("call", "core.flow.Subflow", namespace="acme", flowId="child"),
        shell("read", f"cat {kept}"),
    )
    site.flow("child")

    execution = site.run(flow)

    assert "horse" not in json.dumps(execution)
    assert site.messages(execution["id"]) == ["******"]
