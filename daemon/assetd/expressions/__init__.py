"""Pebble templates, as Kestra uses them, with printed data escaped for the place where it stands."""

from .errors import ExpressionError
from .escaping.places import Place
from .rendering import Scope
from .syntax import is_template
from .template import Template, leaves_open, skeleton
from .values import MAX_SIZE

__all__ = ["MAX_SIZE", "ExpressionError", "Place", "Scope", "Template", "is_template", "leaves_open", "skeleton"]
