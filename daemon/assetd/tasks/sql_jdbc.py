"""Reads the JDBC URL of a PostgreSQL task."""

from typing import NamedTuple
from urllib.parse import parse_qsl, urlencode

from assetd.model.errors import BadInput
from assetd.storage.url import whole_number

_LIBPQ_NAMES = {
    "ApplicationName": "application_name",
    "channelBinding": "channel_binding",
    "gssEncMode": "gssencmode",
    "kerberosServerName": "krbsrvname",
    "requireAuth": "require_auth",
    "sslNegotiation": "sslnegotiation",
}
# These tune the Java driver, and change neither what is safe nor what a statement does.
_TUNING = {
    "adaptiveFetch",
    "assumeMinServerVersion",
    "binaryTransfer",
    "binaryTransferDisable",
    "binaryTransferEnable",
    "cancelSignalTimeout",
    "databaseMetadataCacheFields",
    "databaseMetadataCacheFieldsMiB",
    "defaultRowFetchSize",
    "hostRecheckSeconds",
    "loadBalanceHosts",
    "logServerErrorDetail",
    "logUnclosedConnections",
    "loggerFile",
    "loggerLevel",
    "preferQueryMode",
    "prepareThreshold",
    "preparedStatementCacheQueries",
    "preparedStatementCacheSizeMiB",
    "reWriteBatchedInserts",
    "receiveBufferSize",
    "sendBufferSize",
    "sslResponseTimeout",
    "stringtype",
    "tcpNoDelay",
}
_JAVA_CLASSES = ("socketFactory", "sslhostnameverifier", "sslpasswordcallback", "authenticationPluginClassName")
_OTHER_SSL = {"require": "require", "disable": "prefer", "0": "prefer", "off": "prefer"}
"""How other drivers spell `ssl`, with the `sslmode` for each."""
_SERVER_TYPES = {
    "any": "any",
    **dict.fromkeys(("primary", "master"), "read-write"),
    **dict.fromkeys(("secondary", "slave"), "read-only"),
    **dict.fromkeys(("preferSecondary", "preferSlave"), "prefer-standby"),
}


class JdbcUrl(NamedTuple):
    url: str
    """The URL with libpq's parameters."""
    settings: dict[str, str]
    """The server's settings that every statement must run with, also behind a pooler."""
    socket_timeout: int | None
    """The seconds to wait for one answer."""


def read_jdbc_url(address: str) -> JdbcUrl:
    """Reads what follows `jdbc:postgresql:`. Raises BadInput, which names the parameter that cannot be honoured."""
    place, _, query = address.partition("?")
    options = {
        _LIBPQ_NAMES.get(name, name): value
        for name, value in parse_qsl(query, keep_blank_values=True)
        if name not in _TUNING and (value or name == "ssl")
    }
    for name in _JAVA_CLASSES:
        if name in options:
            raise BadInput(f"{name} names a Java class, which assetd cannot run")
    _translate_tls(options)
    for name in ("connectTimeout", "loginTimeout"):  # The second covers the login too, as libpq's does.
        if name in options and (whole_number(name, seconds := options.pop(name)) or name == "connectTimeout"):
            options["connect_timeout"] = seconds
    if _take_flag(options, "tcpKeepAlive"):
        options["keepalives"] = "1"
    if server_type := options.pop("targetServerType", None):
        if server_type not in _SERVER_TYPES:
            raise BadInput(f"targetServerType={server_type} is not supported. Use one of {', '.join(_SERVER_TYPES)}")
        options["target_session_attrs"] = _SERVER_TYPES[server_type]
    options.setdefault("application_name", "assetd task")
    if options["application_name"] == "assetd":  # A daemon may end the stuck sessions of that name.
        options["application_name"] = "assetd task"
    settings = {"default_transaction_read_only": "on"} if _take_flag(options, "readOnly") else {}
    if schema := options.pop("currentSchema", options.pop("search_path", None)):
        settings["search_path"] = schema
    socket_timeout = whole_number("socketTimeout", options.pop("socketTimeout", "0")) or None
    url = f"postgresql:{place if place.startswith('//') else '//localhost/' + place}?{urlencode(options)}"
    return JdbcUrl(url, settings, socket_timeout)


def _translate_tls(options: dict[str, str]) -> None:
    factory = options.pop("sslfactory", "LibPQFactory").rpartition(".")[2]
    if factory not in ("LibPQFactory", "NonValidatingFactory", "DefaultJavaSSLFactory"):
        raise BadInput("sslfactory names a Java class, which assetd cannot run. Use sslmode and sslrootcert")
    if options.get("ssl") in _OTHER_SSL:
        options.setdefault("sslmode", _OTHER_SSL[options.pop("ssl")])
    if _take_flag(options, "ssl"):
        options.setdefault("sslmode", "require" if factory == "NonValidatingFactory" else "verify-full")
    if factory == "DefaultJavaSSLFactory" and options.get("sslmode") != "disable":
        options.setdefault("sslrootcert", "system")


def _take_flag(options: dict[str, str], name: str) -> bool:
    """Removes an option, and says whether it is on. A bare `ssl` is."""
    value = options.pop(name, "false").lower()
    if value not in ("true", "false", ""):
        raise BadInput(f"{name}={value:.80} is not valid. Use true or false")
    return value != "false"
