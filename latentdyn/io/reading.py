from latentdyn.io.tidy import Tidy
import xarray as xr
def tidy(df, options, habits):
    return Tidy(xr.Dataset({c:("obs",df[c].to_numpy(float)) for c in df if c not in ("series","time")},{"series":("obs",df.series.to_numpy(object)),"time":("obs",df.time.to_numpy())}))
def keys_table(at, habits, calendar):
    return at
