"""The web pages. They are rendered here, read without script, and load nothing from elsewhere."""

from assetd.web.pages import (
    asset,
    assets,
    events,
    executions,
    files,
    flows,
    graph,
    overview,
    remedies,
    signing_in,
    starting,
    waiting,
)

ROUTES = [
    route
    for part in (
        overview,
        assets,
        asset,
        graph,
        events,
        flows,
        executions,
        waiting,
        remedies,
        starting,
        signing_in,
        files,
    )
    for route in part.ROUTES
]
