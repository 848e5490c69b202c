"""The groups of a netCDF file as one Dataset, in which each name still means what it meant in its group (CF 2.7)."""

import posixpath
from collections.abc import Hashable, Mapping

import xarray as xr

REFERENCES = ("ancillary_variables", "bounds", "sample_dimension", "instance_dimension")
Names = dict[Hashable, Hashable]


def with_ancestors(groups: Mapping[str, xr.Dataset], chosen: str) -> dict[str, xr.Dataset]:
    """The `chosen` group with those in it, and of its ancestors the coordinates and what is referred to."""
    own = {path: group for path, group in groups.items() if f"{path}/".startswith(f"{chosen}/")}
    referred = {
        posixpath.basename(name)
        for group in groups.values()
        for variable in group.variables.values()
        for key in REFERENCES
        for name in str(variable.attrs.get(key, "")).split()
    }
    ancestors = {
        path: group.drop_vars([name for name in group.data_vars if name not in referred and not _is_time(group[name])])
        for path, group in groups.items()
        if not path or chosen.startswith(f"{path}/")
    }
    return ancestors | own


def flattened(groups: Mapping[str, xr.Dataset]) -> xr.Dataset:
    """The `groups`, by their paths and with parents first. A name that is taken gets its group's path before it."""
    whole = xr.Dataset(attrs=groups[""].attrs)
    names: dict[str, Names] = {}
    for path, group in groups.items():
        names[path] = _new_names(group, path, whole, _inherited(names, path))
        renamed = group.rename({old: new for old, new in names[path].items() if old != new})
        whole = xr.merge([whole, renamed], join="exact", compat="override", combine_attrs="override")
    for path, group in groups.items():
        for name, variable in group.variables.items():
            for key in set(REFERENCES) & set(variable.attrs):
                found = [_resolved(other, path, names) for other in str(variable.attrs[key]).split()]
                whole.variables[names[path][name]].attrs[key] = " ".join(found)
    return whole


def _is_time(variable: xr.DataArray) -> bool:
    return variable.ndim == 1 and " since " in str(variable.attrs.get("units", ""))


def _inherited(names: Mapping[str, Names], path: str) -> Names:
    """The new names that a group's ancestors have given, the nearest one's last."""
    ancestors = [own for other, own in names.items() if not other or path.startswith(f"{other}/")]
    return {old: new for own in ancestors for old, new in own.items()}


def _new_names(group: xr.Dataset, path: str, whole: xr.Dataset, inherited: Names) -> Names:
    """A name for each dimension and variable of a group. An axis is shared only if it is the same as the `whole`'s."""
    names: Names = {}
    for dim, size in group.sizes.items():
        axes = [
            name for name in group.variables if group[name].dims == (dim,) and (name == dim or _is_time(group[name]))
        ]
        if not axes and dim in inherited and whole.sizes[inherited[dim]] == size:
            names[dim] = inherited[dim]
        elif dim not in whole.sizes and dim not in whole.variables:
            names[dim] = dim
        else:
            is_same = whole.sizes.get(dim) == size and all(_is_same(group, whole, name) for name in axes)
            names[dim] = dim if is_same else f"{path}/{dim}"
    for name, variable in group.variables.items():
        is_key = name in group.coords or _is_time(group[name])
        is_shared = is_key and all(names[dim] == dim for dim in variable.dims) and _is_same(group, whole, name)
        names.setdefault(name, name if is_shared or name not in whole.variables else f"{path}/{name}")
    return names


def _is_same(group: xr.Dataset, whole: xr.Dataset, name: Hashable) -> bool:
    return name in whole.variables and whole.variables[name].identical(group.variables[name])


def _resolved(name: str, path: str, names: Mapping[str, Names]) -> str:
    """The new name of what an attribute in a group refers to: by its path, or else in the nearest ancestor."""
    if "/" in name:
        path, name = posixpath.split(posixpath.normpath(posixpath.join("/", path, name)))
        path = path.strip("/")
    return str((_inherited(names, path) | names.get(path, {})).get(name, name))
