"""What a variable's attributes say of how it is stored: packing, valid ranges and fills (CF 2.5 and 8.1)."""

import contextlib
import warnings
from collections.abc import Hashable, Iterator

import numpy as np
import xarray as xr

from latentdyn.io.cf.flags import flagged_bad, is_flag

# These describe how values were stored, so they are wrong for anything that is computed from the values.
STORAGE_ATTRIBUTES = (
    *("_FillValue", "missing_value", "scale_factor", "add_offset", "_Unsigned", "coordinates", "ancillary_variables"),
    *("actual_range", "valid_range", "valid_min", "valid_max"),
)
# what the netCDF library writes into a cell that was never set, by type
DEFAULT_FILLS = {"f4": 9.969209968386869e36, "f8": 9.969209968386869e36, "i2": -32767, "i4": -2147483647, "u2": 65535}
DEFAULT_FILLS |= {"u4": 2**32 - 1, "i8": 2 - 2**63, "u8": 2**64 - 2}
INDEXING = {"sample_dimension", "instance_dimension", "cf_role"}  # the attributes of variables that place rows


@contextlib.contextmanager
def several_fills_allowed() -> Iterator[None]:
    """CF lets a variable have several codes for no reading. xarray applies them all, and need not warn of that."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*multiple fill values", xr.SerializationWarning)
        yield


def decoded(data: xr.Dataset, source: str, notes: list[str]) -> xr.Dataset:
    """The data unpacked, with NaN where the attributes say that a value is no reading. It adds to the `notes`."""
    changed: dict[Hashable, xr.Variable] = {}
    beside = {
        name
        for variable in data.data_vars.values()
        for name in str(variable.attrs.get("ancillary_variables", "")).split()
    }
    data = data.set_coords([name for name in data.data_vars if name in beside])
    for name, array in data.data_vars.items():
        variable = array.variable
        if variable.dtype.kind not in "iuf" or is_flag(variable) or INDEXING & set(variable.attrs):
            continue
        if {"scale_factor", "add_offset", "_FillValue", "missing_value", "_Unsigned"} & set(variable.attrs):
            with several_fills_allowed():
                variable = xr.decode_cf(
                    xr.Dataset({"x": variable}), decode_times=False, decode_timedelta=False
                ).x.variable
        wrong = outside_valid_range(variable) | flagged_bad(data, variable, f"{source}: {name!r}")
        if count := int((wrong & variable.notnull()).sum()):
            notes.append(
                f"{count} cells of {name!r} are out of their valid range, unwritten or flagged bad, "
                "and are taken as missing"
            )
            variable = variable.copy(data=np.where(wrong.values, np.nan, variable.values))
        if variable is not array.variable or set(STORAGE_ATTRIBUTES) & set(variable.attrs):
            attributes = {key: value for key, value in variable.attrs.items() if key not in STORAGE_ATTRIBUTES}
            changed[name] = xr.Variable(variable.dims, variable.data, attributes)
    return data.assign(changed) if changed else data


def outside_valid_range(variable: xr.Variable) -> xr.Variable:
    """The limits of packed data are in packed units, if they have the packed type. So is netCDF's default fill."""
    stored = np.dtype(variable.encoding.get("dtype", variable.dtype))
    attributes = variable.attrs
    scale = variable.encoding.get("scale_factor", 1)
    offset = variable.encoding.get("add_offset", 0)
    wrong = xr.Variable(variable.dims, np.zeros(variable.shape, bool))
    unsigned = str({**variable.encoding, **attributes}.get("_Unsigned")).lower() == "true"
    pair = np.ravel(attributes.get("valid_range", []))
    for side, limit in zip((-1, 1), pair if len(pair) == 2 else map(attributes.get, ("valid_min", "valid_max"))):
        if limit is not None and (limit := np.ravel(limit)).dtype.kind in "iuf":
            packed = limit.dtype.kind in "iu" or stored.kind == "f"
            number = limit.view(f"u{limit.itemsize}") if unsigned and limit.dtype.kind == "i" else limit
            edge = float(number[0]) * (scale if packed else 1) + offset * packed
            slack = abs(scale) / 2 if stored.kind in "iu" else 1e-6 * abs(edge)
            wrong = wrong | (side * np.sign(scale if packed else 1) * (variable - edge) > slack)
    for code in np.ravel(variable.encoding.get("missing_value", [])) if stored.kind == "f" else ():
        wrong = wrong | (variable == stored.type(code) * scale + offset)  # The code may have more digits.
    fill = DEFAULT_FILLS.get(f"u{stored.itemsize}" if unsigned else stored.str[1:])
    declared = np.isfinite(np.asarray(variable.encoding.get("_FillValue"), float)).any()
    if fill is not None and (stored.kind == "f" or "source" in variable.encoding) and not declared:
        wrong = wrong | (
            abs(variable - float(fill * scale + offset))
            <= (1e-6 * abs(fill) if stored.kind == "f" else 0.5) * abs(scale)
        )
    return wrong
