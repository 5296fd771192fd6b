"""Names what an extract reads, as OpenLineage does."""

from pathlib import Path

import sqlglot
from sqlglot import exp
from sqlglot.errors import SqlglotError
from sqlglot.optimizer.normalize_identifiers import normalize_identifiers
from sqlglot.optimizer.scope import traverse_scope

from vault_engine.loads.extracts.extraction import parse_url
from vault_engine.sql.dialects import DIALECTS
from vault_engine.sql.placeholders import Values, render

_SCHEMES = {"postgresql": "postgres", "mariadb": "mysql"}
_USUAL_PORTS = {"postgres": 5432, "mysql": 3306, "mssql": 1433, "oracle": 1521}
_USUAL_SCHEMAS = {"postgres": "public", "mssql": "dbo"}
_GRAMMARS = {"mssql": "tsql"}


def datasets_read(text: str, root: Path, query: str, values: Values) -> list[tuple[str, str]]:
    """The namespace and name of each table, or of the database if those cannot be told.

    Of the URL, only the kind of database, the host, the port and the database's name are used.
    """
    url = parse_url(text)
    scheme = _SCHEMES.get(url.get_backend_name(), url.get_backend_name())
    # Some dialects take a schema, or their whole connection string, after the database's name.
    database = (url.database or "").partition(";")[0].replace("/", ".")
    if scheme == "sqlite":
        file = root / (url.database or "")
        namespace, database, whole = f"sqlite://{file}", "", file.name
    else:
        port = url.port or _USUAL_PORTS.get(scheme)
        namespace = f"{scheme}://{url.host or 'localhost'}{f':{port}' if port else ''}"
        whole = database or scheme
    names = set()
    for table in _tables(query, values, _GRAMMARS.get(scheme, scheme)):
        schema = table.db or _USUAL_SCHEMAS.get(scheme, "")
        above = "" if scheme == "mysql" and schema else table.catalog or database
        names.add(".".join(filter(None, (above, schema, table.name))))
    return [(namespace, name) for name in sorted(names or [whole])]


def _tables(query: str, values: Values, grammar: str) -> list[exp.Table]:
    known = grammar if sqlglot.Dialect.get(grammar) else None
    try:
        tree = sqlglot.parse_one(render(query, values, DIALECTS["postgres"]), read=known)
        scopes = traverse_scope(normalize_identifiers(tree, known) if known else tree)
        sources = [source for scope in scopes for source in scope.sources.values()]
    except SqlglotError:
        return []
    return [source for source in sources if isinstance(source, exp.Table) and source.name]
