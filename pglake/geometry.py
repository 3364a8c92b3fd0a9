"""How Iceberg, GeoParquet and PostGIS name a geometry's type and its reference system."""

import re

#: Iceberg's and PostGIS's types.
SPATIAL_TYPES = ("geometry", "geography")
#: Longitude and latitude, which Iceberg and GeoParquet assume.
USUAL_SRID = 4326
_MOST_SRID = 998_999


def is_spatial(iceberg_type: str) -> bool:
    return iceberg_type.startswith(SPATIAL_TYPES)


def srid_of_typmod(name: str, typmod: int) -> int:
    """0 if the column takes any."""
    srid = (typmod >> 8) & 0xFFFFF if typmod >= 0 else 0
    return srid or (USUAL_SRID if name == "geography" else 0)


def srid_of_crs(crs: str) -> int:
    """Of a name such as "EPSG:3857", or of PROJJSON, whose own id is its last. 0 if unknown."""
    found = re.findall(r'(?i)CRS84|(?:srid:|EPSG:|ESRI:|"(?:EPSG|ESRI)",\s*"code":\s*"?)(\d+)', crs)
    srid = int(found[-1][:9] or USUAL_SRID) if found else 0
    return srid if srid <= _MOST_SRID else 0


def iceberg_type(name: str, srid: int) -> str:
    if srid in (0, USUAL_SRID):
        return name
    return f"{name}(srid:{srid}{', spherical' if name == 'geography' else ''})"


def srid_of_type(iceberg_type: str) -> int:
    return USUAL_SRID if iceberg_type in SPATIAL_TYPES else srid_of_crs(iceberg_type)
