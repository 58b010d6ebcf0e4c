"""A route for each action, with its parameters and its result as they are. `assetd --server` uses these."""

from assetd.app import reports
from assetd.app.actions import every_action
from assetd.web.routes import Route

PREFIX = "/api/v1/actions/"
_WITH_OWN_ROUTES = (reports.apply, reports.apply_openlineage)
"""These take and give Python objects, which `web/reports.py` reads and writes."""

_POSTED = [
    Route("POST", PREFIX + name, action, large=action is reports.submit)
    for name, action in sorted(every_action().items())
    if action not in _WITH_OWN_ROUTES
]
ROUTES = [route if route.changes else Route("GET", route.path, route.target) for route in _POSTED]
UNLISTED = [route for route in _POSTED if not route.changes]
"""An action that only reads takes a POST too, so a client need not know which kind it calls."""
