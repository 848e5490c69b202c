"""What the CF conventions say that a variable's attributes mean: packing, valid ranges, default fills and flags."""

import re
from collections.abc import Hashable

import numpy as np
import xarray as xr

# These describe how values were stored, so they are wrong for anything that is computed from the values.
STORAGE_ATTRIBUTES = (
    *("_FillValue", "missing_value", "scale_factor", "add_offset", "_Unsigned", "coordinates", "ancillary_variables"),
    *("actual_range", "valid_range", "valid_min", "valid_max"),
)
DEFAULT_FILLS = {"f4": 9.969209968386869e36, "f8": 9.969209968386869e36, "i2": -32767, "i4": -2147483647, "u2": 65535}
BAD_FLAG = re.compile(r"(?<![a-z])(bad|fail|failed|invalid|missing|erroneous)(?![a-z])")
DOUBTFUL_FLAG = re.compile(r"correctable|not_bad")


def decoded(data: xr.Dataset, notes: list[str]) -> xr.Dataset:
    """The data unpacked, and with NaN wherever the attributes say that a value is no reading. It adds to the `notes`."""
    changed: dict[Hashable, xr.Variable] = {}
    for name, array in data.data_vars.items():
        variable = array.variable
        if variable.dtype.kind not in "iuf" or {"flag_values", "flag_masks", "sample_dimension", "instance_dimension", "cf_role"} & set(variable.attrs):
            continue
        if {"scale_factor", "add_offset", "_FillValue", "missing_value"} & set(variable.attrs):
            variable = xr.decode_cf(xr.Dataset({"own": variable}), decode_times=False, decode_timedelta=False).own.variable
        wrong = _outside_valid_range(variable) | _flagged_bad(data, variable)
        if count := int((wrong & variable.notnull()).sum()):
            notes.append(f"{count} cells of {name!r} are out of their valid range, unwritten or flagged bad, and are taken as missing")
            variable = variable.copy(data=np.where(wrong.values, np.nan, variable.values))
        if variable is not array.variable or set(STORAGE_ATTRIBUTES) & set(variable.attrs):
            attributes = {key: value for key, value in variable.attrs.items() if key not in STORAGE_ATTRIBUTES}
            changed[name] = xr.Variable(variable.dims, variable.data, attributes)
    return data.assign(changed) if changed else data


def _outside_valid_range(variable: xr.Variable) -> xr.Variable:
    """The limits of packed data are in packed units, if they have the packed type. So is netCDF's default fill."""
    stored, attributes = np.dtype(variable.encoding.get("dtype", variable.dtype)), variable.attrs
    scale, offset = variable.encoding.get("scale_factor", 1), variable.encoding.get("add_offset", 0)
    wrong = xr.Variable(variable.dims, np.zeros(variable.shape, bool))
    pair = np.ravel(attributes.get("valid_range", []))
    for side, limit in zip((-1, 1), pair if len(pair) == 2 else map(attributes.get, ("valid_min", "valid_max"))):
        if limit is not None and np.asarray(limit).dtype.kind in "iuf":
            packed = np.asarray(limit).dtype.kind in "iu" or stored.kind == "f"
            edge = float(np.ravel(limit)[0]) * (scale if packed else 1) + offset * packed
            wrong = wrong | (side * np.sign(scale if packed else 1) * (variable - edge) > 1e-6 * abs(edge))
    fill = DEFAULT_FILLS.get(stored.str[1:])
    declared = any(np.isfinite(variable.encoding.get(key) or np.nan).any() for key in ("_FillValue", "missing_value"))
    if fill is not None and (stored.kind == "f" or "source" in variable.encoding) and not declared:
        wrong = wrong | (abs(variable - (fill * scale + offset)) <= 1e-6 * abs(fill * scale))
    return wrong


def _flagged_bad(data: xr.Dataset, variable: xr.Variable) -> xr.Variable | bool:
    """Where one of the variable's own flags has a value or a bit whose stated meaning is bad."""
    wrong: xr.Variable | bool = False
    for name in str(variable.attrs.get("ancillary_variables", "")).split():
        if name in data.variables and set((flag := data.variables[name]).dims) <= set(variable.dims) and flag.dtype.kind in "iuf":
            codes, meanings = flag.fillna(0).astype(int), str(flag.attrs.get("flag_meanings", "")).lower().split()
            masks, values = (np.ravel(flag.attrs.get(key, [])) for key in ("flag_masks", "flag_values"))
            for k, meaning in enumerate(meanings[: max(len(masks), len(values))]):
                if BAD_FLAG.search(meaning) and not DOUBTFUL_FLAG.search(meaning) and {masks.dtype.kind, values.dtype.kind} <= set("iuf"):
                    bits = codes & int(masks[k]) if k < len(masks) else codes
                    wrong = wrong | (flag.notnull() & (bits == values[k] if k < len(values) else bits != 0))
    return wrong
