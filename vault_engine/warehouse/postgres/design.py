"""Reads the design of a PostgreSQL table or view from the catalog.

Every query here must run with `search_path` set to `pg_catalog`, so that names come qualified.
"""

from collections.abc import Callable
from typing import Any

from vault_engine.warehouse.table_design import ColumnDesign, Design, Fitting

Query = Callable[[str], list[tuple[Any, ...]]]

_SEQUENCE_OPTIONS = """format('INCREMENT %s MINVALUE %s MAXVALUE %s START %s CACHE %s %s',
    seqincrement, seqmin, seqmax, seqstart, seqcache, CASE WHEN seqcycle THEN 'CYCLE' END)"""

_COLUMNS = f"""
    SELECT attname, format_type(atttypid, atttypmod),
        concat_ws(' ', format_type(atttypid, atttypmod),
            CASE WHEN attcollation <> typcollation
                THEN 'COLLATE ' || attcollation::regcollation END,
            CASE WHEN attgenerated = '' THEN 'DEFAULT (' || expression || ')'
                ELSE format('GENERATED ALWAYS AS (%s) %s', expression,
                    CASE attgenerated WHEN 's' THEN 'STORED' END) END,
            (SELECT format('GENERATED %s AS IDENTITY (SEQUENCE NAME %s %s)',
                    CASE attidentity WHEN 'a' THEN 'ALWAYS' ELSE 'BY DEFAULT' END,
                    seqrelid::regclass, {_SEQUENCE_OPTIONS})
                FROM pg_depend JOIN pg_sequence ON seqrelid = objid
                WHERE attidentity <> '' AND classid = 'pg_class'::regclass AND deptype = 'i'
                    AND refclassid = classid AND refobjid = attrelid AND refobjsubid = attnum),
            CASE WHEN attnotnull THEN 'NOT NULL' END),
        col_description(attrelid, attnum), attgenerated <> '', attnum, expression,
        typnamespace <> 'pg_catalog'::regnamespace OR typname ~ '^_?(reg|aclitem)'
    FROM pg_attribute JOIN pg_type ON pg_type.oid = atttypid
    LEFT JOIN (SELECT adnum, pg_get_expr(adbin, adrelid) AS expression FROM pg_attrdef
        WHERE adrelid = @oid) AS defaults ON adnum = attnum
    WHERE attrelid = @oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum"""


def _needed(catalog: str, key: str) -> str:
    """SQL for the columns of the relation `r` on which a row of a catalog depends."""
    return f"""ARRAY(SELECT DISTINCT attname::text FROM pg_depend JOIN pg_attribute
        ON (attrelid, attnum) = (refobjid, refobjsubid) WHERE classid = '{catalog}'::regclass
        AND objid = {key} AND refclassid = 'pg_class'::regclass AND refobjid = r.oid)"""


def _commented(catalog: str, key: str, what: str) -> str:
    return f"""'; COMMENT ON ' || {what} || ' IS '
        || quote_literal(obj_description({key}, '{catalog}'))"""


def firing(state: str) -> str:
    """SQL for the words of ALTER TABLE that put a trigger or a rule into this state."""
    return f"""CASE {state} WHEN 'D' THEN 'DISABLE' WHEN 'R' THEN 'ENABLE REPLICA'
        WHEN 'A' THEN 'ENABLE ALWAYS' ELSE 'ENABLE' END"""


_CONSTRAINT = "format('CONSTRAINT %I ON %s', conname, label)"
_ROLE = "CASE {0} WHEN 0 THEN 'PUBLIC' ELSE {0}::regrole::text END"
_GRANT = f"""format('GRANT %s %s ON %s TO %s %s', privilege_type, {{}}, r.label,
    {_ROLE.format("grantee")}, CASE WHEN is_grantable THEN 'WITH GRANT OPTION' END)"""

# `r` has the table, its partitions, and the sequences that its columns own. Without OFFSET, the
# last filter is applied early, and so opens every relation, even one that is being dropped.
_FITTINGS = f"""
    WITH r AS MATERIALIZED (
        SELECT c.*, c.oid::regclass::text AS label, level, owners,
            CASE relkind WHEN 'v' THEN 'VIEW' WHEN 'm' THEN 'MATERIALIZED VIEW'
                WHEN 'S' THEN 'SEQUENCE' ELSE 'TABLE' END AS noun,
            concat('PARTITION BY ' || pg_get_partkeydef(c.oid),
                ' WITH (' || array_to_string(reloptions, ', ') || ')') AS options
        FROM (
            SELECT @oid::oid, 0, ARRAY[]::text[]
            UNION ALL SELECT relid, level, ARRAY[]::text[] FROM pg_partition_tree(@oid)
                WHERE level > 0
            UNION ALL SELECT objid, 1, ARRAY[attname::text] FROM pg_depend
                JOIN pg_sequence ON seqrelid = objid
                JOIN pg_attribute ON (attrelid, attnum) = (refobjid, refobjsubid)
                WHERE classid = 'pg_class'::regclass AND refclassid = classid AND refobjid = @oid
        ) AS member (id, level, owners) JOIN pg_class AS c ON c.oid = id
    )
    SELECT kind, name, sql, columns FROM (
        SELECT 'create', '', CASE WHEN noun = 'TABLE' THEN options
            ELSE format('CREATE %s %s %s AS %s %s', noun, label, options,
                rtrim(pg_get_viewdef(oid), ';'),
                CASE WHEN NOT relispopulated THEN 'WITH NO DATA' END)
            END, owners, 0 FROM r WHERE level = 0
        UNION ALL SELECT 'sequence', label, format('CREATE SEQUENCE IF NOT EXISTS %s AS %s %s',
            label, seqtypid::regtype, {_SEQUENCE_OPTIONS}), owners, 0
            FROM r JOIN pg_sequence ON seqrelid = r.oid WHERE NOT EXISTS (SELECT FROM pg_depend
                WHERE classid = 'pg_class'::regclass AND objid = r.oid AND deptype = 'i')
        UNION ALL SELECT 'extra', 'owned ' || label,
            format('ALTER SEQUENCE %s OWNED BY %s.%I', label, refobjid::regclass, owners[1]),
            owners, 0 FROM r JOIN pg_depend ON classid = 'pg_class'::regclass AND objid = r.oid
            WHERE relkind = 'S' AND deptype = 'a'
        UNION ALL SELECT 'extra', 'value ' || label, format('SELECT setval(%L, ', label)
            || CASE WHEN relkind = 'S' THEN CASE WHEN has_sequence_privilege(oid, 'SELECT, USAGE')
                THEN pg_sequence_last_value(oid) END END || ')', owners, 0 FROM r
        UNION ALL SELECT CASE level WHEN 0 THEN 'extra' ELSE 'partition' END, label,
            CASE level WHEN 0 THEN format('ALTER TABLE %s ATTACH PARTITION %s %s',
                    inhparent::regclass, label, pg_get_expr(relpartbound, oid))
                ELSE format('CREATE TABLE %s PARTITION OF %s %s %s',
                    label, inhparent::regclass, pg_get_expr(relpartbound, oid), options) END,
            owners, level FROM r JOIN pg_inherits ON inhrelid = oid WHERE relispartition
        UNION ALL SELECT CASE contype WHEN 'f' THEN 'foreign' ELSE 'constraint' END,
            CASE contype WHEN 'p' THEN label ELSE format('%I ON %s', conname, label) END,
            concat(format('ALTER TABLE %s ADD CONSTRAINT %I %s', label, conname,
                pg_get_constraintdef(k.oid)),
                {_commented("pg_constraint", "k.oid", _CONSTRAINT)}),
            {_needed("pg_constraint", "k.oid")}, level
            FROM r JOIN pg_constraint AS k ON conrelid = r.oid
            WHERE contype IN ('p', 'u', 'c', 'x', 'f') AND (level = 0 OR coninhcount = 0)
                AND (conparentid = 0 OR (level = 0 AND contype <> 'f'))
        UNION ALL SELECT 'index', i.oid::regclass::text,
            concat(replace(pg_get_indexdef(i.oid), ' ON ONLY ', ' ON '),
                {_commented("pg_class", "i.oid", "'INDEX ' || i.oid::regclass")}),
            {_needed("pg_class", "i.oid")}, level
            FROM r JOIN pg_index ON indrelid = r.oid JOIN pg_class AS i ON i.oid = indexrelid
            WHERE indisvalid AND (level = 0 OR NOT i.relispartition) AND NOT EXISTS (
                SELECT FROM pg_constraint WHERE conindid = i.oid AND contype IN ('p', 'u', 'x'))
        UNION ALL SELECT 'trigger', tgname || label, concat(pg_get_triggerdef(t.oid),
            CASE WHEN tgenabled <> 'O' THEN
                format('; ALTER TABLE %s %s TRIGGER %I', label, {firing("tgenabled")}, tgname) END),
            {_needed("pg_trigger", "t.oid")}, level FROM r JOIN pg_trigger AS t ON tgrelid = r.oid
            WHERE NOT tgisinternal AND tgparentid = 0
        UNION ALL SELECT 'trigger', 'rule ' || rulename || label, concat(pg_get_ruledef(w.oid),
            CASE WHEN ev_enabled <> 'O' THEN
                format('ALTER TABLE %s %s RULE %I', label, {firing("ev_enabled")}, rulename) END),
            {_needed("pg_rewrite", "w.oid")}, level FROM r JOIN pg_rewrite AS w ON ev_class = r.oid
            WHERE rulename <> '_RETURN'
        UNION ALL SELECT 'policy', polname || label, concat(
            format('CREATE POLICY %I ON %s AS %s FOR %s TO ', polname, label,
                CASE WHEN polpermissive THEN 'PERMISSIVE' ELSE 'RESTRICTIVE' END,
                CASE polcmd WHEN 'r' THEN 'SELECT' WHEN 'a' THEN 'INSERT' WHEN 'w' THEN 'UPDATE'
                    WHEN 'd' THEN 'DELETE' ELSE 'ALL' END),
            (SELECT string_agg({_ROLE.format("id")}, ', ') FROM unnest(polroles) AS id),
            ' USING (' || pg_get_expr(polqual, polrelid) || ')',
            ' WITH CHECK (' || pg_get_expr(polwithcheck, polrelid) || ')'),
            {_needed("pg_policy", "p.oid")}, level FROM r JOIN pg_policy AS p ON polrelid = r.oid
        UNION ALL SELECT 'extra', label || phrase, format('ALTER TABLE %s %s', label, phrase),
            owners, 1 FROM r, LATERAL (VALUES
                (relrowsecurity, 'ENABLE ROW LEVEL SECURITY'),
                (relforcerowsecurity, 'FORCE ROW LEVEL SECURITY'),
                (relreplident = 'f', 'REPLICA IDENTITY FULL'),
                (relpersistence = 'u' AND relkind = 'r', 'SET UNLOGGED')
            ) AS switch (is_on, phrase) WHERE is_on
        UNION ALL SELECT 'extra', 'comment ' || label,
            substr({_commented("pg_class", "oid", "noun || ' ' || label")}, 3), owners, 0 FROM r
        UNION ALL SELECT 'extra', concat(label, privilege_type, grantee), {_GRANT.format("''")},
            owners, 0 FROM r, aclexplode(relacl) WHERE grantee <> relowner
        UNION ALL SELECT 'extra', concat(label, attname, privilege_type, grantee),
            {_GRANT.format("format('(%I)', attname)")}, ARRAY[attname::text], 0
            FROM r JOIN pg_attribute ON attrelid = oid AND NOT attisdropped, aclexplode(attacl)
        UNION ALL SELECT 'revoke', label, format('DO %L', format('DECLARE who text; BEGIN
            FOR who IN SELECT DISTINCT %s FROM pg_class, aclexplode(relacl)
                WHERE oid = %L::regclass AND grantee <> relowner
            LOOP EXECUTE %L || who; END LOOP; END', $${_ROLE.format("grantee")}$$, label,
            format('REVOKE ALL ON %s FROM ', label))), owners, 0 FROM r
        UNION ALL SELECT 'extra', 'default ' || attname,
            format('ALTER VIEW %s ALTER %I SET DEFAULT %s', label, attname,
                pg_get_expr(adbin, adrelid)), owners, 0
            FROM r JOIN pg_attrdef ON adrelid = r.oid AND relkind = 'v'
            JOIN pg_attribute ON (attrelid, attnum) = (adrelid, adnum)
        UNION ALL SELECT 'owner', label, format('ALTER %s %s OWNER TO %s', noun, label,
            relowner::regrole), owners, level FROM r
            WHERE relkind <> 'S' AND pg_get_userbyid(relowner) <> current_user
        OFFSET 0
    ) AS found (kind, name, sql, columns, level) WHERE sql IS NOT NULL ORDER BY level, name"""

AFTER_ROWS = ("constraint", "index", "trigger", "policy", "revoke", "extra", "owner")
"""The kinds of fitting that are made once the rows are in, but for foreign keys, in order.

`revoke` takes back what default privileges gave the new object, before its own grants are made.
"""


def read_design(query: Query, oid: int, *, fittings: bool = True) -> Design:
    columns = [ColumnDesign(*row) for row in query(_COLUMNS.replace("@oid", str(oid)))]
    rows = query(_FITTINGS.replace("@oid", str(oid))) if fittings else []
    return Design(columns, [Fitting(*row) for row in rows])
