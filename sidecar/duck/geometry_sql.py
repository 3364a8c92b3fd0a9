"""SQL between PostGIS's text, which is WKB with an SRID in hex, and the standard WKB in files.

The first byte tells the byte order. The next four are the type, whose highest digit has PostGIS's
flags: 8 for Z, 4 for M, and 2 for an SRID in the four bytes after them.
"""

_HAS_SRID = "{0}[2] = '1' AND {0}[9] IN ('2', '6', 'A', 'E')"


def text_of(wkb: str, srid: int | str) -> str:
    """`srid` is a number, or SQL for one. An SRID that is there already stays."""
    if not srid:
        return f"hex({wkb})"
    s = f"({srid})::INTEGER"
    little = f"printf('%02X%02X%02X00', {s} & 255, {s} >> 8 & 255, {s} >> 16)"
    text = f"""CASE WHEN {s} = 0 THEN h
        WHEN h[2] = '1' AND h[9] = '0' THEN h[1:8] || '20' || {little} || h[11:]
        WHEN h[2] = '1' AND h[9] IN ('4', '8', 'C')
        THEN h[1:8] || translate(h[9], '48C', '6AE') || h[10] || {little} || h[11:]
        WHEN h[2] = '0' AND h[3] IN ('0', '4', '8', 'C')
        THEN '00' || translate(h[3], '048C', '26AE') || h[4:10] || printf('%08X', {s}) || h[11:]
        ELSE h END"""
    return f"list_transform([hex({wkb})], lambda h: {text})[1]"


def srid_of(text: str) -> str:
    """Of a column; 0 for none."""
    digits = " || ".join(f"{text}[{start}:{start + 1}]" for start in (15, 13, 11))
    return f"CASE WHEN {_HAS_SRID.format(text)} THEN ('0x' || {digits})::INTEGER ELSE 0 END"


def wkb_of(text: str, may_drop_srid: str) -> str:
    """Of a column. DuckDB knows no curves, so those with Z or M keep PostGIS's flags."""
    bare = f"{text}[1:8] || translate({text}[9], '26AE', '048C') || {text}[10] || {text}[19:]"
    wkb = f"unhex(CASE WHEN {_HAS_SRID.format(text)} THEN {bare} ELSE {text} END)"
    return f"""CASE WHEN {text}[2] <> '1' OR NOT ({may_drop_srid}) THEN unhex({text})
        WHEN {text}[9] IN ('0', '2') THEN {wkb}
        ELSE coalesce(TRY(st_aswkb(st_geomfromwkb({wkb}))), {wkb}) END"""


def is_simple(wkb: str) -> str:
    """Whether it is made of points, lines and polygons alone."""
    return f"TRY(st_geomfromwkb({wkb})) IS NOT NULL"
