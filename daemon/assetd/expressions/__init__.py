"""Pebble templates, as Kestra uses them, with printed data escaped for the place where it stands."""

from .errors import ExpressionError
from .escaping.places import Place
from .rendering import Scope
from .syntax import is_template
from .template import Template
from .values import as_text

__all__ = ["ExpressionError", "Place", "Scope", "Template", "as_text", "is_template"]
