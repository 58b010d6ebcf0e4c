"""The web pages. They are rendered here, read without script, and load nothing from elsewhere."""

from assetd.web.pages import asset, assets, executions, files, overview, remedies, signing_in, starting

ROUTES = [
    route
    for part in (overview, assets, asset, executions, remedies, starting, signing_in, files)
    for route in part.ROUTES
]
