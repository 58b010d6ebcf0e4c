"""The token commands."""

import secrets
from typing import Annotated, Literal

from cyclopts import App, Parameter

from assetd.cli.output import note, say
from assetd.config.settings import Token
from assetd.model.problems import validate
from assetd.model.values import dumps

app = App(name="token")


@app.command
def new(
    name: str = "new",
    /,
    *,
    access: Literal["read", "write", "operate"] = "read",
    namespaces: Annotated[list[str] | None, Parameter(name="--namespace", json_list=False)] = None,
) -> None:
    """Print a new token, and then its line for the config. It changes nothing.

    Parameters
    ----------
    name
        Who holds it. The log and the executions show this name.
    access
        read sees what the pages show, write also changes assets, and operate also runs flows.
    namespaces
        Limit it to this namespace and its children. Repeat it for more.
    """
    token = validate(Token, {"name": name, "token": f"assetd_{secrets.token_hex(24)}", "namespaces": namespaces})
    limited = f", namespaces: {dumps(namespaces)}" if namespaces else ""
    say(token.token)
    say(f"- {{name: {dumps(name)}, token: {token.token}, access: {access}{limited}}}")
    note("Put the second line under `http.tokens`, and reload the daemon. Its holder sets the first as ASSETD_TOKEN.")
    note("""To keep the token out of the config, make it a secret, and write token: "{{ secret('NAME') }}".""")
