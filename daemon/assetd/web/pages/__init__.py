"""The web pages. They are rendered here, read without script, and load nothing from elsewhere."""

from assetd.web.pages import asset, assets, executions, files, overview

ROUTES = [route for part in (overview, assets, asset, executions, files) for route in part.ROUTES]
